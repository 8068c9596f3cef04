//! How a user with only a kubeconfig reads logs and outputs.
//!
//! Requests reach the operator through the apiserver's service proxy, which does not say who is
//! asking. So the operator puts a short-lived token in a Secret in the job's namespace, and RBAC on
//! that Secret decides who may read.

use decent_model::{JobStatus, Name};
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogFile {
    pub placement: u32,
    pub run: u32,
    pub bytes: u64,
}
