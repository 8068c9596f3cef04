//! When a checkpoint will not start. It is first mended from the origin's copy and tried again, and
//! then given up for the one before. With none left the job fails: it never starts over.

use super::Hosted;
use crate::wire::{Finish, Outcome, brief};
use decent_model::Failure;

impl Hosted {
    pub(super) fn restore_failed(&mut self, why: &str) {
        match self.entry.suspect {
            true => self.fall_back(why),
            false => (self.entry.suspect, self.entry.fetched) = (true, false),
        }
    }

    pub(super) fn fall_back(&mut self, why: &str) {
        let entry = &mut self.entry;
        let Some(lost) = entry.checkpoint.as_ref().map(|generation| generation.number) else {
            return;
        };
        let known = [&self.delivery.checkpoint, &entry.offer.checkpoint]
            .into_iter()
            .flatten()
            .chain(&entry.earlier);
        let before = known.filter(|it| it.number < lost).max_by_key(|it| it.number).cloned();
        let why = brief(&format!("checkpoint {lost} cannot be used: {why}"));
        if before.is_none() && !matches!(entry.outcome, Some(Outcome::Finished(_))) {
            let message = format!("{why}; there is no earlier one");
            entry.outcome =
                Some(Outcome::Finished(Finish::failed(Failure::CheckpointsUnusable, message)));
        }
        entry.earlier.retain(|it| Some(it.number) < before.as_ref().map(|before| before.number));
        (entry.checkpoint, entry.passed_over) = (before, Some(why));
        (entry.suspect, entry.fetched) = (false, false);
    }
}
