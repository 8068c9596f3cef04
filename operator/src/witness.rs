//! This site as a witness: checking tickets, and storing promises before it makes them.

use crate::site::Site;
use decent_link::{Failure, blocking, lock, now};
use decent_model::Digest;
use decent_protocol::{
    lease::{Grant, Moment},
    notary::Notary,
    wire::{MAX_BATCH, Promise, SignedTicket, Terms},
};
use decent_store::disk::{self, Outlives};
use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

const TIDY_INTERVAL: Duration = Duration::from_secs(60);

pub struct Witness {
    /// An empty file for each promise, named after the placement.
    promises: PathBuf,
    /// With when it was last tidied.
    notary: Mutex<(Notary, Moment)>,
}

impl Witness {
    pub fn load(store: &Path, era: u64) -> decent_store::Result<Self> {
        let promises = store.join("promises");
        disk::private_dir(&promises)?;
        let promised =
            disk::list(&promises)?.iter().filter_map(|(name, _)| name.parse().ok()).collect();
        Ok(Self { promises, notary: (Notary::new(era, promised, now().mono), now().mono).into() })
    }

    fn decide<T>(
        &self,
        site: &Site,
        decision: impl FnOnce(&mut Notary, Moment) -> T,
    ) -> Result<T, Failure> {
        let (mut guard, at) = (lock(&self.notary), now().mono);
        site.election
            .is_leader()
            .then_some(())
            .ok_or_else(|| Failure::unavailable("the witness cannot confirm its leadership"))?;
        let (notary, tidied) = &mut *guard;
        if at > *tidied + TIDY_INTERVAL {
            notary.tidy(at);
            *tidied = at;
        }
        Ok(decision(notary, at))
    }

    /// `key` is the one that the caller has proved that it holds.
    pub async fn attest(
        &self,
        site: &Arc<Site>,
        key: Digest,
        tickets: Vec<SignedTicket>,
    ) -> Result<Vec<Option<Grant>>, Failure> {
        if tickets.len() > MAX_BATCH {
            return Err(Failure::refused(format!("more than {MAX_BATCH} tickets in one request")));
        }
        let checker = site.clone();
        let check = move |signed: &SignedTicket| {
            let ticket = signed.read().filter(|ticket| {
                ticket.agent_key == key && ticket.terms.witness.site == checker.name
            })?;
            let trust = checker.federation.read().peers.get(&ticket.terms.id.origin)?.trust.clone();
            trust.has_signed(signed).then_some(ticket.terms)
        };
        let all: Vec<Option<Terms>> = blocking(move || tickets.iter().map(check).collect()).await;
        self.decide(site, |notary, at| {
            all.iter().map(|terms| notary.renew(terms.as_ref()?, at)).collect()
        })
    }

    pub async fn promise(&self, site: &Site, terms: Terms) -> Result<Promise, Failure> {
        let promise = self.decide(site, |notary, at| notary.promise(&terms, at))?;
        if promise == Promise::Made {
            let path = self.promises.join(terms.id.to_string());
            blocking(move || disk::write(&path, b"", Outlives::PowerCut)).await?;
            // A replica that took over while the file was being written may not have seen it.
            self.decide(site, |_, _| ())?;
        }
        Ok(promise)
    }
}
