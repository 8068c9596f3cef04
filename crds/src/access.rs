//! How a user with only a kubeconfig reads logs and outputs.
//!
//! Requests reach the operator through the apiserver's service proxy, which does not say who is
//! asking. So the operator puts a short-lived token in a Secret in the job's namespace, and RBAC on
//! that Secret decides who may read.

use decent_model::{Failure, JobStatus, Name, Phase, Snapshot};
use serde::{Deserialize, Serialize};

/// The operator's Service and port, as the service proxy names them.
pub const SERVICE: &str = "https:decentsched:results";
pub const TOKEN_SECRET: &str = "decentsched-results";
pub const TOKEN_KEY: &str = "token";
/// The apiserver removes `Authorization` from what it passes on.
pub const TOKEN_HEADER: &str = "x-decentsched-token";

/// What a site's store holds for one job.
#[derive(Debug, Serialize, Deserialize)]
pub struct Results {
    pub uid: Name,
    pub status: JobStatus,
    pub deleted: bool,
    pub logs: Vec<LogFile>,
}

/// One member of an array, in brief.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub index: u32,
    pub phase: Phase,
    pub subsystem: Option<Name>,
    /// The number of the placement in force.
    pub placement: Option<u32>,
    pub retries: u32,
    pub exit_code: Option<i32>,
    pub reason: Option<Failure>,
    pub outputs: Option<Snapshot>,
}

impl Member {
    pub fn of(index: u32, status: JobStatus) -> Self {
        let JobStatus { phase, subsystem, placement, retries, exit_code, reason, outputs, .. } =
            status;
        let placement = placement.map(|placement| placement.number);
        Self { index, phase, subsystem, placement, retries, exit_code, reason, outputs }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogFile {
    pub placement: u32,
    pub run: u32,
    pub bytes: u64,
}
