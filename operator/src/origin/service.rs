//! An origin's answers to agents: verdicts on their reports, and its jobs' files.

use super::{catalogue, drive, members, staging::errands, table::Table};
use crate::site::Site;
use decent_link::{
    Failure, Reply, blocking, now,
    transfer::{MISSING_PAGE, in_store},
};
use decent_model::{Digest, Host, Placement, PlacementId};
use decent_protocol::{
    owner::Owner,
    wire::{Data, MAX_BATCH, Report, SignedTicket, Terms, Ticket, ToOrigin, Verdict},
};
use decent_store::{Manifest, Store};
use std::sync::Arc;

/// `from` has been vouched for by its own site.
pub async fn answer(
    site: &Arc<Site>,
    from: &Host,
    message: ToOrigin,
    body: Vec<u8>,
) -> Result<Reply, Failure> {
    if !site.origin.is_ready() {
        return Err(Failure::unavailable("the origin is starting"));
    }
    match message {
        ToOrigin::Sync(reports) if reports.len() > MAX_BATCH => {
            Err(Failure::refused(format!("more than {MAX_BATCH} reports in one request")))
        }
        ToOrigin::Sync(reports) => {
            let mut table = site.origin.table();
            site.federation.read().note_answer(from, now().mono);
            Reply::of(
                &reports
                    .into_iter()
                    .map(|report| judge(site, &mut table, from, report))
                    .collect::<Result<Vec<_>, _>>()?,
            )
        }
        ToOrigin::Data(id, data) if id.number == 0 && id.origin == site.name => {
            errands::files(site, from, &id.uid, data, body).await
        }
        ToOrigin::Data(id, data) => files(site, from, id, data, body).await,
    }
}

fn judge(
    site: &Arc<Site>,
    table: &mut Table,
    from: &Host,
    mut report: Report,
) -> Result<Verdict, Failure> {
    let (at, uid, index) = (now(), report.id.uid.clone(), report.id.member);
    if !site.election.is_leader() {
        return Err(Failure::unavailable("the origin cannot confirm its leadership"));
    }
    if report.id.origin != site.name || table.unreadable.contains(&uid) {
        return Ok(Verdict::default());
    }
    let Some(job) = table.jobs.get_mut(&uid).map(|job| &mut **job) else {
        return Ok(Owner::disown(&report, site.era));
    };
    let resend = !report
        .snapshots()
        .all(|snapshot| job.needs(job.member(index)).any(|held| held == snapshot.manifest));
    if resend {
        (report.checkpoint, report.outcome) = (None, None);
    }
    let sign = |placement: &Placement| ticket(site, &report.id, placement);
    let Some(verdict) =
        job.tell(index, |owner, intent| owner.hear(intent, (from, &report), site.era, sign, at))
    else {
        // An array that is at rest reads its members only when it must.
        let is_known = job.is_array() && !job.wishes.on_hold && members::load(site, job).is_ok();
        let members = job.members.value().filter(|_| is_known);
        return Ok(members.map(|it| it.array.dismiss(index, report.id.number)).unwrap_or_default());
    };
    let checkpoint_request = job.checkpoint_request.clone().filter(|_| verdict.grant.is_some());
    drive::advance(site, table, &uid);
    Ok(Verdict { resend, checkpoint_request, ..verdict })
}

fn ticket(site: &Site, id: &PlacementId, placement: &Placement) -> Option<SignedTicket> {
    let terms = Terms::of(id.clone(), placement)?;
    let way = site
        .federation
        .read()
        .peers
        .get(&terms.witness.site)
        .map(|peer| (peer.address.clone(), peer.trust.pem.clone()));
    let (address, ca) = way?;
    site.authority
        .sign(&Ticket { terms, agent_key: placement.host.key, address: address?, ca })
        .ok()
}

async fn files(
    site: &Arc<Site>,
    from: &Host,
    id: PlacementId,
    data: Data,
    body: Vec<u8>,
) -> Result<Reply, Failure> {
    let origin = &site.origin;
    let held =
        origin.table().jobs.get_mut(&id.uid).filter(|_| id.origin == site.name).and_then(|job| {
            job.owner_of(id.member).filter(|owner| owner.is_held_by(id.number, from))?;
            Some((job.member(id.member), job.inbox_of(id.member)?.arriving.clone()))
        });
    let (member, arriving) =
        held.ok_or_else(|| Failure::refused("this agent does not hold that placement"))?;
    let shelf = origin.archive.member(&id.uid, member);
    let store = shelf.store();
    // What all of an array's members start from lies on its own shelf.
    let get = async |get: fn(&Store, Digest) -> decent_store::Result<Vec<u8>>, digest| {
        let shared = member.map(|_| origin.archive.shelf(&id.uid).store());
        let either = move |own: &Store| match (get(own, digest), shared) {
            (Err(error), Some(shared)) if error.is_not_found() => get(&shared, digest),
            (found, _) => found,
        };
        in_store(&store, either).await.map(Reply::bytes)
    };
    match data {
        Data::GetManifest(digest) => get(Store::stored_manifest, digest).await,
        Data::GetChunk(digest) => get(Store::stored_chunk, digest).await,
        Data::PutChunk(digest) => {
            let admitted = in_store(&store, move |store| store.admit_chunk(digest, &body)).await;
            // Chunks of a checkpoint that never arrived whole may be taking the room.
            if let Some(job) = origin.table().jobs.get(&id.uid).filter(|_| admitted.is_err()) {
                catalogue::review(site, &job.namespace, &job.name);
            }
            Reply::of(&admitted?)
        }
        Data::PutManifest(digest) => {
            let mut arriving = arriving.lock().await;
            let admit = move |store: &Store| {
                Ok((
                    Manifest::decode(digest, &body)?.chunks(),
                    store.admit_manifest(digest, &body)?,
                ))
            };
            let (chunks, missing) = in_store(&store, admit).await?;
            // A transfer that is cut keeps all that it has brought so far.
            *arriving = chunks.into_iter().filter(|_| !missing.is_empty()).collect();
            if let Some(job) = origin.table().jobs.get_mut(&id.uid).filter(|_| missing.is_empty()) {
                job.inbox_of(id.member).into_iter().for_each(|inbox| inbox.hold(digest));
            }
            Reply::of(&&missing[..missing.len().min(MISSING_PAGE)])
        }
        Data::AppendLog { run, offset } => {
            Reply::of(&blocking(move || shelf.append_log((id.number, run), offset, &body)).await?)
        }
    }
}
