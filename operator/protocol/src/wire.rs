//! What operators and agents say to each other. Each request's comment names its reply.

use crate::lease::Grant;
use decent_model::*;
use decent_scheduler::load::Load;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// Sent with every request. A release may add optional fields without raising it.
pub const VERSION: u16 = 1;
/// The most reports, tickets or ids in one request.
pub const MAX_BATCH: usize = 500;
/// The most bytes of log in one request or reply.
pub const LOG_PAGE: u64 = 4 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Nothing. A body is read and dropped, which measures the link.
    Ping,
    /// From a new agent. Its certificate, in PEM.
    Enrol { subsystem: Name, agent: Name, secret: String },
    /// From a site that has been invited to be a peer. Nothing.
    Join { card: Card, secret: String },
    /// From an enrolled agent. A fresh certificate, in PEM.
    Certify,
    /// From an agent: its cluster's load, or why that is unknown. The cluster's [`Profile`].
    Heartbeat(Result<Load, String>),
    /// To an agent, when its profile changes. Nothing.
    Configure(Box<Profile>),
    /// From a peer. Nothing.
    Advertise(Advert),
    /// From an agent to its operator, which fills in `from` and passes it on.
    ToOrigin { origin: Name, from: Option<Host>, message: ToOrigin },
    /// From an origin to the agent's operator, which passes it on.
    ToAgent { origin: Name, host: Host, message: ToAgent },
    /// From any agent to a witness. For each ticket, an `Option<Grant>`.
    Attest(Vec<SignedTicket>),
    /// From an origin to a witness. A [`Promise`].
    Promise(Terms),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToOrigin {
    /// A [`Verdict`] for each.
    Sync(Vec<Report>),
    /// With the number 0, it is for an [`Errand`].
    Data(PlacementId, Data),
}

/// Files travel in the bodies of these requests and their replies.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Data {
    /// The chunks that are missing, a page at a time. None means that the snapshot is held.
    PutManifest(Digest),
    PutChunk(Digest),
    GetManifest(Digest),
    GetChunk(Digest),
    /// The length of the log as it is now held.
    AppendLog {
        run: u32,
        offset: u64,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToAgent {
    /// Nothing.
    Offer(Box<Offer>),
    /// There is news for these placements: report on them now. Nothing.
    Nudge(Vec<PlacementId>),
    /// After a restore: a page of [`Stay`]s, in order of id.
    Inventory { after: Option<PlacementId> },
    /// From the agent's own operator. The `Option<Offer>` that it holds.
    Describe(PlacementId),
    /// From the agent's own operator: stop, and give the job back. Nothing.
    Evict(PlacementId),
    /// An `Option<Snapshot>`: none while it is under way. The origin asks again until it is done.
    Errand(Box<Errand>),
}

/// Moving files between a cluster and a job's origin, apart from any placement.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Errand {
    /// Tells it from an earlier one of the same kind.
    pub ticket: Digest,
    /// The job, with the placement number 0.
    pub id: PlacementId,
    pub namespace: Name,
    pub chore: Chore,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Chore {
    /// Send a file or folder below a data root.
    Export(DataPath),
    /// Fetch a snapshot, and write it to a folder there.
    Import(DataPath, Snapshot),
    /// Send the outputs of this member and placement, as they are now.
    Peek(u32, u32),
}

impl Request {
    /// Whether it moves files, and so must not hold up leases.
    pub fn is_bulk(&self) -> bool {
        matches!(self, Self::Ping | Self::ToOrigin { message: ToOrigin::Data(..), .. })
    }
}

/// How a site introduces itself to a new peer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Card {
    pub site: Name,
    pub address: Option<String>,
    pub ca: String,
    /// The clusters that it shares with that peer.
    pub clusters: Vec<Name>,
}

/// What one site offers one neighbour.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Advert {
    pub era: u64,
    pub clusters: Vec<Cluster>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cluster {
    pub name: Name,
    pub load: Result<Load, String>,
    pub software: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub door: Door,
    pub seats: Vec<Seat>,
}

/// Whether a cluster's administrators want jobs there.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub enum Door {
    #[default]
    Open,
    Cordoned,
    Draining,
}

impl Door {
    pub fn of(spec: &SubsystemSpec) -> Self {
        match (spec.drain, spec.cordon) {
            (true, _) => Self::Draining,
            (false, true) => Self::Cordoned,
            (false, false) => Self::Open,
        }
    }

    pub fn why_shut(self) -> Option<&'static str> {
        match self {
            Self::Open => None,
            Self::Cordoned => Some("it is cordoned"),
            Self::Draining => Some("it is being drained"),
        }
    }
}

/// The neighbour's namespaces that one agent serves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    pub namespaces: Vec<String>,
    /// Absent while that agent is not connected.
    pub host: Option<Host>,
}

/// All that an agent needs to run a job. It gives no right to start.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Offer {
    pub id: PlacementId,
    pub namespace: Name,
    pub name: String,
    pub spec: JobSpec,
    pub placement: Placement,
    /// The origin's era.
    pub era: u64,
    pub rerun: u32,
    pub retries: u32,
    pub generations: u32,
    pub has_started: bool,
    /// Other clusters could run the job too, so it should not be kept waiting for a better size.
    #[serde(default, skip_serializing_if = "is_default")]
    pub eager: bool,
    pub inputs: Option<Snapshot>,
    pub checkpoint: Option<Generation>,
    /// Those to fall back on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<Generation>,
    /// From ConfigMaps and Secrets.
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: Variables,
    /// Set for a member of an array.
    #[serde(default, skip_serializing_if = "is_default")]
    pub array: Option<array::Extent>,
}

/// Some may be secret, so they are never shown.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Variables(pub std::collections::BTreeMap<String, String>);

impl std::fmt::Debug for Variables {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_list().entries(self.0.keys()).finish()
    }
}

impl Offer {
    pub fn lease(&self) -> Option<Duration> {
        self.placement.lease.map(|lease| lease.0)
    }
}

/// The state of a placement. It is also a request for a lease.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Report {
    pub id: PlacementId,
    /// The latest era in which the origin knew the job.
    pub era: u64,
    /// The agent's journal holds the offer, so it need not be made again.
    pub journaled: bool,
    pub phase: Phase,
    pub attempts: Vec<Attempt>,
    pub retries: u32,
    /// The newest that has been delivered.
    pub checkpoint: Option<Generation>,
    /// The numbers of the checkpoints that would not start.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub abandoned: Vec<u32>,
    pub checkpoint_error: Option<String>,
    /// What the agent keeps trying and failing to do.
    pub trouble: Option<String>,
    pub wants_ticket: bool,
    pub witness_lost: bool,
    /// Sent once nothing of the placement can run, and its files have been delivered.
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Outcome {
    Finished(Finish),
    /// The job is not done, and may go elsewhere. A refusal says why not here.
    Returned {
        refusal: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Finish {
    pub failure: Option<Failure>,
    pub exit_code: Option<i32>,
    pub message: String,
    pub outputs: Option<Snapshot>,
}

impl Finish {
    pub fn failed(failure: Failure, message: impl Into<String>) -> Self {
        Self { failure: Some(failure), exit_code: None, message: message.into(), outputs: None }
    }

    pub fn cancelled() -> Self {
        Self::failed(Failure::Cancelled, "the job was cancelled")
    }

    pub fn restart_forbidden(cause: &str) -> Self {
        let message =
            format!("{cause}; the job has no checkpoint, and may not start again from the start");
        Self::failed(Failure::RestartForbidden, message)
    }

    pub fn retries_exhausted(cause: &str, limit: u32) -> Self {
        Self::failed(
            Failure::RetriesExhausted,
            format!("{cause}, and all {limit} retries are used"),
        )
    }
}

impl Report {
    /// The snapshots that the origin must hold before it believes this report.
    pub fn snapshots(&self) -> impl Iterator<Item = Snapshot> {
        let outputs = match &self.outcome {
            Some(Outcome::Finished(finish)) => finish.outputs,
            _ => None,
        };
        self.checkpoint.as_ref().map(|generation| generation.snapshot).into_iter().chain(outputs)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Verdict {
    pub order: Order,
    pub grant: Option<Grant>,
    /// Comes only with a grant, so that an offer can be withdrawn without asking the witness.
    pub ticket: Option<SignedTicket>,
    /// Set if the origin knows the job.
    pub era: Option<u64>,
    /// The newest request for a checkpoint that is still open.
    pub checkpoint_request: Option<Name>,
    /// The origin does not know that it holds the report's snapshots.
    pub resend: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Order {
    #[default]
    Continue,
    /// Give the job back if it is only queued.
    Withdraw,
    /// The same, but if it runs, stop it at a checkpoint first. It runs on until it has one.
    Vacate,
    /// Stop the job and give it back.
    Return,
    /// Stop the job and deliver its outputs.
    Cancel,
    /// The placement is over. Stop it and remove its files.
    Forget,
    /// The same, but its files were never collected, so leave them.
    Abandon,
}

impl Order {
    pub fn is_farewell(self) -> bool {
        matches!(self, Self::Forget | Self::Abandon)
    }
}

/// An agent's memory of a placement, present or past.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stay {
    pub placement: Placement,
    pub rerun: u32,
    pub over: bool,
    pub report: Report,
}

/// What a witness needs to know of a placement.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Terms {
    pub id: PlacementId,
    pub lease: Span,
    pub witness: Witness,
}

impl Terms {
    pub fn of(id: PlacementId, placement: &Placement) -> Option<Self> {
        Some(Self { id, lease: placement.lease?, witness: placement.witness.clone()? })
    }
}

/// Lets an agent find a witness, and the witness know the agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ticket {
    pub terms: Terms,
    pub agent_key: Digest,
    pub address: String,
    pub ca: String,
}

/// A [`Ticket`] as the JSON that the origin signed, so that fields added later stay signed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SignedTicket {
    pub json: String,
    pub signature: String,
}

impl SignedTicket {
    /// Reads it without checking the signature.
    pub fn read(&self) -> Option<Ticket> {
        serde_json::from_str(&self.json).ok()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Promise {
    /// The witness's last grant is over, and it will make no more.
    Made,
    /// A grant of the witness may last this much longer.
    NotFor(Duration),
}

/// Cuts text from another machine to a length that suits a status.
pub fn brief(text: &str) -> String {
    text[..text.floor_char_boundary(1000)].to_owned()
}
