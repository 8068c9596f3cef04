//! Running a command on another node of a PBS job, with its input and output.
//!
//! `pbsdsh` passes no input on, and TORQUE lets only one run at a time. So it only starts a task,
//! which calls back, and is then ended. The task lives on under the node's own daemon.

use crate::{
    allocation::{PBS_LIST, PBSDSH, is_same_host},
    dmtcp::front::address_towards,
    remote::{self, Call, Order},
};
use anyhow::{Context, Result, bail};
use decent_store::{At, disk};
use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    process::{Command, Stdio},
};

/// Returns the command's exit code. The task is started by `shell`, if the cluster has one.
pub fn run(
    dir: &Path,
    shell: Option<Vec<String>>,
    host: &str,
    order: &Order,
    input: Option<Stdio>,
) -> Result<i32> {
    let (listener, call) = Call::listen(address_towards(host)?)?;
    // The secret is in no argument, and the file is gone once the task has called.
    let mut request = tempfile::NamedTempFile::new_in(dir).at(dir)?;
    request
        .write_all(&serde_json::to_vec(&call)?)
        .and_then(|()| request.as_file().sync_data())
        .at(dir)?;
    let task = [std::env::current_exe()?, "answer".into(), request.path().into()];
    let (mut command, mut turn) =
        (Command::new(shell.iter().flatten().next().map_or(dir.join(PBSDSH), Into::into)), None);
    if let Some(shell) = &shell {
        let line = shlex::try_join(task.iter().filter_map(|word| word.to_str()))?;
        command.args(shell.iter().skip(1)).arg(host).arg(line);
    } else {
        let listed = fs::read_to_string(dir.join(PBS_LIST)).at(dir)?;
        let index = listed.split_whitespace().position(|listed| is_same_host(listed, host));
        let index = index.with_context(|| format!("{host} is not one of the job's nodes"))?;
        command.args(["-n", &index.to_string(), "--"]).args(task);
        // To PBS, all the processes of one session are one task.
        let session = rustix::process::getsid(None)?.as_raw_nonzero();
        turn = File::open(format!("/proc/{session}")).ok().filter(|session| session.lock().is_ok());
    }
    let program = command.get_program().to_owned();
    let child = command.stdin(Stdio::null()).stdout(Stdio::null()).spawn();
    let mut child = child.with_context(|| format!("cannot run {program:?}"))?;
    let stream = call.await_task(listener, || child.try_wait().is_ok_and(|exit| exit.is_none()));
    if shell.is_none() {
        // Any other signal it would pass on to the task.
        let _ = child.kill().and_then(|()| child.wait());
    }
    drop((turn, request));
    match stream? {
        Some(stream) => {
            remote::attend(stream, order, input).with_context(|| format!("lost the task on {host}"))
        }
        None => bail!("{program:?} started no task on {host}"),
    }
}

/// `decent-ckpt answer`: the task.
pub fn answer(request: &Path) -> Result<()> {
    disk::read_json::<Call>(request)?.context("the request is gone")?.serve()
}
