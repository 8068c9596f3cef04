//! An array's members in memory: reading them from its ledger, and what follows when a page is recorded.

use super::{
    archive::Shelf,
    drive, ledger,
    reading::{self, Key, Reading},
    table::{Inbox, Tracked},
};
use crate::site::Site;
use decent_link::{blocking, now};
use decent_protocol::owner::{
    Stall,
    array::{Array, Page},
};
use std::{collections::HashMap, ops::ControlFlow, sync::Arc, time::Duration};

#[derive(Default)]
pub struct Members {
    pub array: Array,
    pub inboxes: HashMap<u32, Inbox>,
}

/// Has them read, unless they are or are being. An error says why they cannot be.
pub fn load(site: &Arc<Site>, job: &mut Tracked) -> Result<(), Stall> {
    let key = Key::of(());
    if job.members.is_due(key, Duration::MAX) {
        let shelf = site.origin.archive.shelf(&job.uid);
        match job.owner.recorded().array.as_ref().and_then(|array| array.ledger.clone()) {
            None => job.members = Reading::done(key, Members::default()),
            Some(last) => {
                let read = move || {
                    let mut members = Members::default();
                    let recall = |index, status| {
                        members.array.recall(index, status, now().mono);
                        ControlFlow::Continue(())
                    };
                    let read = ledger::replay(&shelf, (Some(&last), None), |_| true, recall);
                    let message = |error| {
                        format!(
                            "its members' records cannot be read from this site's store: {error}"
                        )
                    };
                    read.map(|()| members).map_err(|error| Stall {
                        reason: "LedgerUnreadable",
                        message: message(error),
                    })
                };
                reading::begin(site, job, (|job| &mut job.members, key), blocking(read));
            }
        }
    }
    job.members.result(key).and_then(|result| result.as_ref().err().cloned()).map_or(Ok(()), Err)
}

pub fn recorded(site: &Arc<Site>, job: &mut Tracked, page: Page) {
    for (index, status) in page {
        let Some(members) = job.members.value_mut() else { return };
        let Some((before, ended)) = members.array.wrote(index, status.clone(), now().mono) else {
            continue;
        };
        let inbox = members.inboxes.remove(&index).unwrap_or_default();
        if status.checkpoint != before.checkpoint
            || status.outputs != before.outputs && before.rerun > 0
        {
            tokio::spawn(prune(
                site.clone(),
                job.uid.clone(),
                index,
                inbox.clone(),
                status.clone(),
            ));
        }
        members.inboxes.extend((!status.phase.is_final()).then_some((index, inbox)));
        drive::nudge(site, (&job.uid, index), ended.as_ref());
        site.origin.warmth.note(job, &status);
        site.counts.note(&before, &status);
    }
}

/// Removes what a member's status no longer names. `status` stands in for that of one that is over.
async fn prune(
    site: Arc<Site>,
    uid: decent_model::Name,
    index: u32,
    inbox: Inbox,
    status: decent_model::JobStatus,
) {
    let arriving = inbox.arriving.lock_owned().await;
    let needs = |job: &Tracked| {
        job.needs(Some(index)).chain(super::table::snapshots(&status)).collect::<Vec<_>>()
    };
    // A member that has ended since may have outputs that this does not know of.
    let is_current = |job: &&Tracked| {
        !job.wishes.on_hold && status.phase.is_final() == job.owner_of(index).is_none()
    };
    let Some(keep) =
        site.origin.table().jobs.get(&uid).map(|job| &**job).filter(is_current).map(needs)
    else {
        return;
    };
    let shelf: Shelf = site.origin.archive.member(&uid, Some(index));
    if let Err(error) = blocking(move || shelf.store().retain(&keep, &arriving)).await {
        tracing::warn!(%uid, index, %error, "cannot prune a member's store");
    }
}
