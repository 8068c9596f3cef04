//! A site in its role as witness: it renews leases, until it has promised the origin not to.

use crate::{
    lease::{Grant, Moment, over_at},
    wire::{Promise, Terms},
};
use decent_model::PlacementId;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Notary {
    era: u64,
    /// Before it started, it may have granted anything.
    started: Moment,
    /// When each placement's last grant is over.
    granted: BTreeMap<PlacementId, Moment>,
    promised: BTreeSet<PlacementId>,
}

impl Notary {
    /// `promised` is what was stored before.
    pub fn new(era: u64, promised: BTreeSet<PlacementId>, now: Moment) -> Self {
        Self { era, started: now, granted: BTreeMap::new(), promised }
    }

    pub fn renew(&mut self, terms: &Terms, now: Moment) -> Option<Grant> {
        // A site restored from a backup may have forgotten a promise about any older ticket.
        if terms.witness.era != self.era || self.promised.contains(&terms.id) {
            return None;
        }
        self.granted.insert(terms.id.clone(), over_at(now, terms.lease.0));
        Some(Grant::For(terms.lease.0))
    }

    /// [`Promise::Made`] must be stored before it is sent.
    pub fn promise(&mut self, terms: &Terms, now: Moment) -> Promise {
        let over =
            self.granted.get(&terms.id).copied().unwrap_or(over_at(self.started, terms.lease.0));
        if now < over && !self.promised.contains(&terms.id) {
            return Promise::NotFor(now.until(over));
        }
        self.promised.insert(terms.id.clone());
        Promise::Made
    }

    /// Frees the memory of grants that are over.
    pub fn tidy(&mut self, now: Moment) {
        self.granted.retain(|_, over| *over > now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use decent_model::{Span, Witness};
    use std::time::Duration;

    fn at(seconds: u64) -> Moment {
        Moment(Duration::from_secs(seconds))
    }

    fn terms() -> Terms {
        let witness = Witness { site: "c".parse().unwrap(), era: 0 };
        Terms { id: "a_u_0_1".parse().unwrap(), lease: Span::secs(10), witness }
    }

    #[test]
    fn it_promises_only_once_its_last_grant_is_over_and_then_grants_no_more() {
        let mut notary = Notary::new(0, BTreeSet::new(), at(0));
        assert!(notary.renew(&terms(), at(100)).is_some());
        assert_eq!(notary.promise(&terms(), at(111)), Promise::NotFor(Duration::from_secs(1)));
        assert_eq!(notary.promise(&terms(), at(112)), Promise::Made);
        assert_eq!(notary.renew(&terms(), at(113)), None);
    }

    #[test]
    fn after_a_restart_it_assumes_that_it_has_just_granted() {
        let mut notary = Notary::new(0, BTreeSet::new(), at(100));
        assert_eq!(notary.promise(&terms(), at(101)), Promise::NotFor(Duration::from_secs(11)));
    }

    #[test]
    fn after_a_restore_it_witnesses_nothing_older() {
        assert_eq!(Notary::new(1, BTreeSet::new(), at(0)).renew(&terms(), at(1)), None);
    }
}
