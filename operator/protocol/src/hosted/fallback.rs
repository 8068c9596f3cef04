//! When a checkpoint will not start. It is first mended from the origin's copy and tried again, and
//! then given up for the one before. With none left the job fails: it never starts over.

use super::Hosted;
use crate::wire::{Finish, Outcome, brief};
use decent_model::{Failure, Generation};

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
        entry.abandoned.push(lost);
        entry.delivered.retain(|it| it.number != lost);
        let (offer, usable) = (&entry.offer, |it: &&Generation| {
            it.number < lost && !entry.abandoned.contains(&it.number)
        });
        let known = offer
            .checkpoint
            .iter()
            .chain(&offer.earlier)
            .chain(&entry.delivered)
            .chain(&entry.earlier);
        let before = known.filter(usable).max_by_key(|it| it.number).cloned();
        // A job whose new checkpoints never start would go back to an old one for ever.
        let hopeless = entry.abandoned.len()
            > offer.spec.generations_kept() + offer.spec.retry_limit() as usize;
        let why = brief(&format!("checkpoint {lost} cannot be used: {why}"));
        if (before.is_none() || hopeless) && !matches!(entry.outcome, Some(Outcome::Finished(_))) {
            let message = match hopeless {
                true => format!("{why}; nor could {} others", entry.abandoned.len() - 1),
                false => format!("{why}; there is no earlier one"),
            };
            entry.outcome =
                Some(Outcome::Finished(Finish::failed(Failure::CheckpointsUnusable, message)));
        }
        entry.earlier.retain(|it| Some(it.number) < before.as_ref().map(|before| before.number));
        (entry.checkpoint, entry.passed_over) = (before, Some(why));
        (entry.suspect, entry.fetched) = (false, false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{hosted::Entry, lease::Moment, owner::history::merge};
    use decent_model::JobStatus;

    /// A placement that keeps 2 checkpoints, with the origin's record of it.
    struct Pair(Hosted, JobStatus, Generation);

    impl Pair {
        fn new() -> Self {
            let fixture = include_str!("../../../../cluster-agent/fixtures/journal-1.json");
            let Entry { mut offer, checkpoint, .. } = serde_json::from_str(fixture).unwrap();
            (offer.checkpoint, offer.generations, offer.spec.retries) = (None, 0, Some(1));
            let placement = Some(offer.placement.clone());
            let status = JobStatus { placement, ..JobStatus::default() };
            Self(Hosted::offered(offer), status, checkpoint.unwrap())
        }

        fn save(&mut self) {
            let entry = &mut self.0.entry;
            entry.generations += 1;
            let new = Generation { number: entry.generations, ..self.2.clone() };
            entry.earlier = entry.checkpoint.replace(new).into_iter().collect();
        }

        fn save_and_deliver(&mut self) {
            self.save();
            self.0.parcel(false, Moment::default()).unwrap();
            self.0.delivered(Ok(()), Moment::default());
            merge(&mut self.1, &self.0.report(Moment::default()), 2);
        }

        /// The checkpoint that is tried next, unless the job has failed.
        fn fall_back(&mut self) -> Option<u32> {
            self.0.fall_back("it is damaged");
            let entry = &self.0.entry;
            entry.checkpoint.as_ref().filter(|_| entry.outcome.is_none()).map(|it| it.number)
        }
    }

    #[test]
    fn a_restarted_agent_still_falls_back_on_all_that_the_origin_keeps() {
        let mut pair = Pair::new();
        (0..3).for_each(|_| pair.save_and_deliver());
        (0..3).for_each(|_| pair.save());
        pair.0 = Hosted::recovered(pair.0.entry.clone(), Moment::default());
        assert_eq!([(); 4].map(|()| pair.fall_back()), [Some(5), Some(3), Some(2), None]);
    }

    #[test]
    fn the_origin_keeps_the_checkpoint_that_worked_and_not_the_one_that_was_given_up() {
        let mut pair = Pair::new();
        (0..2).for_each(|_| pair.save_and_deliver());
        assert_eq!(pair.fall_back(), Some(1));
        pair.save_and_deliver();
        let kept = pair.1.checkpoint.iter().chain(&pair.1.earlier_checkpoints);
        assert_eq!(kept.map(|it| it.number).collect::<Vec<_>>(), [3, 1]);
    }

    #[test]
    fn a_job_whose_new_checkpoints_never_start_fails_in_the_end() {
        let mut pair = Pair::new();
        pair.save_and_deliver();
        let rounds = [(); 4].map(|()| {
            pair.save_and_deliver();
            pair.fall_back()
        });
        assert_eq!(rounds, [Some(1), Some(1), Some(1), None]);
    }
}
