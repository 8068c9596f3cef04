//! Lines of JSON between the sidecar and its nodes. The launcher carries them, giving every node
//! every line, so nothing listens on the network.

use crate::dmtcp::host::Chore;
use decent_model::StopSignal;
use decent_protocol::lease::Grant;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::io::{self, BufRead, BufReader, Read, Write};

/// A number that a node picks for itself.
pub type NodeId = u64;

#[derive(Serialize, Deserialize)]
pub enum Down {
    /// Answers these nodes' numbered requests.
    Lease(Vec<(NodeId, u64)>, Grant),
    /// Every node does it, and replies with the same number.
    Do(u64, Action),
    /// The same, for work that takes a while or touches files.
    Chore(u64, Chore),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Action {
    /// Do nothing. The count is 1 if the node holds no lease.
    RollCall,
    /// Pause until released. The count is of the processes that would not stop.
    Hold,
    /// The count is of the processes that have run since, having been launched or woken from outside.
    Stirred,
    Release,
    /// Write the job's open files through to the file server. The count is 1 until that is done.
    Flush,
    /// The count is of the processes that handle the signal and have now been sent it.
    Signal(StopSignal),
    /// The count is of the signalled processes that still run.
    Saving,
    /// The count is of the processes that would not die.
    Kill,
}

#[derive(Serialize, Deserialize)]
pub enum Up {
    Ask {
        node: NodeId,
        request: u64,
    },
    Did {
        node: NodeId,
        number: u64,
        count: u32,
    },
    /// Some of the JSON of a chore's `Result`. An empty piece ends it.
    Piece {
        node: NodeId,
        number: u64,
        text: String,
    },
    /// The batch system has signalled this node's processes.
    Warned,
}

/// srun mingles lines of more than 1,024 bytes, and JSON may double a piece's length.
pub const PIECE: usize = 400;

pub fn send(out: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    // In one write, so that lines from several nodes do not mingle.
    out.write_all(format!("{}\n", serde_json::to_string(message)?).as_bytes())?;
    out.flush()
}

/// Messages until the input closes. A site's prologue may print other lines.
pub fn receive<T: DeserializeOwned>(input: impl Read) -> impl Iterator<Item = T> {
    BufReader::new(input)
        .split(b'\n')
        .map_while(Result::ok)
        .filter_map(|line| serde_json::from_slice(&line).ok())
}
