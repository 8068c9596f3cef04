//! Getting checkpoints, logs and outputs to the origin, beside whatever else the placement does.

use super::{Backoff, Hosted};
use crate::{lease::Moment, wire::Outcome};
use decent_model::{Generation, Snapshot};

/// What to send, together with all logs up to their present ends.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Parcel {
    pub checkpoint: Option<Generation>,
    pub outputs: Option<Snapshot>,
    /// Nothing will follow it.
    last: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Delivery {
    /// The newest that the origin holds from this placement.
    pub checkpoint: Option<Generation>,
    pub closed: bool,
    sending: Option<Parcel>,
    backoff: Backoff,
}

impl Delivery {
    pub fn start_again(&mut self) {
        (self.checkpoint, self.closed) = (None, false);
    }

    pub fn is_busy(&self) -> bool {
        self.sending.is_some()
    }

    pub fn retry_at(&self) -> Moment {
        self.backoff.until
    }

    pub fn oldest_needed(&self) -> Option<u32> {
        Some(self.sending.as_ref()?.checkpoint.as_ref()?.number)
    }
}

impl Hosted {
    fn undelivered_checkpoint(&self) -> Option<&Generation> {
        let ours = self
            .entry
            .checkpoint
            .as_ref()
            .filter(|ours| ours.number > self.entry.offer.generations);
        ours.filter(|ours| {
            self.delivery.checkpoint.as_ref().is_none_or(|held| held.number < ours.number)
        })
    }

    /// The next parcel, if one is due. Answer it with [`Self::delivered`].
    pub fn parcel(&mut self, logs_grew: bool, now: Moment) -> Option<Parcel> {
        let last = self.entry.collected && !self.delivery.closed;
        // A checkpoint that will not go must not hold back the result of a job that no longer needs it.
        let dispensable = self.is_finishing() && self.delivery.backoff.trouble().is_some();
        let checkpoint = self.undelivered_checkpoint().filter(|_| !dispensable).cloned();
        let due = last || logs_grew || checkpoint.is_some();
        if !due || self.is_over() || self.delivery.is_busy() || now < self.delivery.backoff.until {
            return None;
        }
        let outputs = match &self.entry.outcome {
            Some(Outcome::Finished(finish)) if last => finish.outputs,
            _ => None,
        };
        self.delivery.sending = Some(Parcel { checkpoint, outputs, last });
        self.delivery.sending.clone()
    }

    pub fn delivered(&mut self, result: Result<(), String>, now: Moment) {
        let delivery = &mut self.delivery;
        let Some(parcel) = delivery.sending.take() else { return };
        match result {
            Ok(()) => {
                let entry = &mut self.entry;
                let is_new = |it: &&Generation| !entry.delivered.contains(it);
                let new = parcel.checkpoint.as_ref().filter(is_new).cloned();
                entry.delivered.splice(..0, new);
                entry.delivered.truncate(entry.offer.spec.generations_kept());
                delivery.checkpoint = parcel.checkpoint.or(delivery.checkpoint.take());
                delivery.closed |= parcel.last;
                delivery.backoff = Backoff::default();
            }
            Err(cause) => delivery.backoff.fail(cause, now),
        }
    }

    /// The parcel's checkpoint is damaged in this cluster's store, so it will never go.
    pub fn spoilt(&mut self, why: String, now: Moment) {
        let number = self.delivery.oldest_needed();
        self.delivered(Err(why.clone()), now);
        // While the job runs, its next checkpoint takes that one's place.
        if self.entry.run.is_none() && number == self.entry.checkpoint.as_ref().map(|it| it.number)
        {
            self.fall_back(&why);
        }
    }

    /// The origin can be reached again, so a delivery that failed need not wait any longer.
    pub fn retry_delivery(&mut self) {
        self.delivery.backoff.until = Moment::default();
    }

    pub(super) fn checkpoint_trouble(&self) -> Option<String> {
        self.undelivered_checkpoint().and(self.delivery.backoff.trouble())
    }

    pub(super) fn closing_trouble(&self) -> Option<String> {
        self.delivery.backoff.trouble().filter(|_| self.entry.collected)
    }
}
