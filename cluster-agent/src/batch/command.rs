//! Running a batch system's commands.

use anyhow::{Context, Result, bail};
use decent_protocol::hosted::Done;
use std::{
    ffi::OsStr,
    process::{Output, Stdio},
    time::Duration,
};
use tokio::{process::Command, time::timeout};

const TIMEOUT: Duration = Duration::from_secs(180);

/// Variables that would silently change what a command does, or that belong to another allocation.
fn is_inherited_setting(name: &str) -> bool {
    let prefixes =
        ["SBATCH_", "SQUEUE_", "SINFO_", "SCANCEL_", "SCONTROL_", "SRUN_", "SLURM_", "PBS_O_"];
    let names =
        ["PBS_DPREFIX", "PBS_JOBID", "PBS_NODEFILE", "PBS_QSTAT_EXECONLY", "PBS_QSTAT_NO_COMPLETE"];
    (prefixes.iter().any(|prefix| name.starts_with(prefix)) || names.contains(&name))
        && !["SLURM_CONF", "SLURM_CONF_SERVER"].contains(&name)
}

pub struct Call(Command, &'static str);

pub fn call(program: &'static str, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Call {
    let mut command = Command::new(program);
    for (name, _) in
        std::env::vars_os().filter(|it| it.0.to_str().is_some_and(is_inherited_setting))
    {
        command.env_remove(name);
    }
    command.args(arguments).stdin(Stdio::null()).kill_on_drop(true);
    Call(command, program)
}

impl Call {
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.0.env(name, value);
        self
    }

    /// What it printed, or its complaint. The outer error means that even that is unknown.
    async fn run(mut self) -> Result<Result<String, String>> {
        let program = self.1;
        let Output { status, stdout, stderr } = timeout(TIMEOUT, self.0.output())
            .await
            .with_context(|| format!("{program} did not finish"))?
            .with_context(|| format!("cannot run {program}"))?;
        if status.success() {
            return Ok(Ok(String::from_utf8_lossy(&stdout).into_owned()));
        }
        let words =
            String::from_utf8_lossy(&stderr).lines().map(str::trim).collect::<Vec<_>>().join("; ");
        Ok(Err(if words.is_empty() { format!("{program} failed with {status}") } else { words }))
    }

    pub async fn text(self) -> Result<String> {
        self.run().await?.or_else(|words| bail!(words))
    }

    /// For sbatch and qsub. Sites wrap them, and add lines of their own.
    pub async fn submit(self, id: fn(&str) -> Option<&str>) -> Result<Done> {
        let program = self.1;
        Ok(match self.run().await? {
            Ok(text) => {
                let id = text.lines().rev().find_map(|line| id(line.trim()));
                Done::Submitted {
                    native_id: id.with_context(|| format!("{program} printed no job id"))?.into(),
                }
            }
            Err(words) if is_passing(&words) => Done::Failed(words),
            Err(words) => Done::Refused(words),
        })
    }
}

/// Whether a complaint is about reaching the server or about the account's other jobs, and not about
/// this job.
pub fn is_passing(words: &str) -> bool {
    let signs = [
        "timed out",
        "unable to contact",
        "zero bytes",
        "temporarily",
        "connect",
        "communicat",
        "standby",
        "authentication",
        "maxsubmit",
        "maximum number of jobs",
        "would exceed",
        "end of file",
        "end of message",
        "trqauthd",
    ];
    signs.iter().any(|sign| words.to_lowercase().contains(sign))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_way_to_the_controller_is_inherited() {
        let names =
            ["SBATCH_PARTITION", "SQUEUE_STATES", "SLURM_JOB_ID", "SLURM_CONF", "PBS_DEFAULT"];
        assert_eq!(names.map(is_inherited_setting), [true, true, true, false, false]);
    }

    #[test]
    fn a_timeout_or_a_full_account_is_not_a_refusal() {
        let passing = [
            "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation",
            "sbatch: error: QOSMaxSubmitJobPerUserLimit",
            "qsub: cannot connect to server tq (errno=111)",
        ];
        let lasting = [
            "sbatch: error: Batch job submission failed: Invalid account or account/partition combination specified",
            "qsub: submit error (Unknown queue MSG=requested queue not found)",
            "qsub: submit error (Job exceeds queue resource limits MSG=cannot locate feasible nodes (nodes file is empty, all systems are busy, or no nodes have the requested feature))",
        ];
        assert!(passing.into_iter().all(is_passing) && !lasting.into_iter().any(is_passing));
    }
}
