//! The supervisor of one node. It holds the pause timer, and touches no file that could hang.

use crate::{
    now,
    processes::Family,
    talk::{self, Action, Down, NodeId, Up},
};
use anyhow::Result;
use decent_protocol::{gate::Gate, lease::Grant};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use std::{
    hash::{BuildHasher, RandomState},
    io,
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

/// While paused, how often to look for processes that have been launched or woken since.
const REPAUSE: Duration = Duration::from_millis(200);
const HOLD_PATIENCE: Duration = Duration::from_secs(10);

/// The batch system signals everything when it ends a job, and the job must not outlive us.
fn outlive_signals() -> io::Result<()> {
    [SIGTERM, SIGINT, SIGHUP]
        .into_iter()
        .try_for_each(|signal| signal_hook::flag::register(signal, Arc::default()).map(drop))
}

pub fn guard(dir: &Path) -> Result<()> {
    outlive_signals()?;
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    Family::new(dir).kill();
    Ok(())
}

fn start_guard(dir: &Path) -> io::Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command
        .arg("guard")
        .arg(dir)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
}

pub fn run(dir: &Path, heartbeat: Duration) -> Result<()> {
    outlive_signals()?;
    let mut guard = start_guard(dir)?;
    let (down, inbox) = mpsc::channel();
    thread::spawn(move || {
        talk::receive::<Down>(io::stdin()).try_for_each(|message| down.send(message))
    });
    // A launcher that is cut off stops reading, and a full pipe must not hold up the timer.
    let (up, outbox) = mpsc::sync_channel::<Up>(64);
    thread::spawn(move || {
        outbox.iter().try_for_each(|message| talk::send(&mut io::stdout(), &message))
    });

    let node: NodeId = RandomState::new().hash_one(std::process::id());
    let (mut family, mut gate) = (Family::new(dir), Gate::default());
    let (mut next_ask, mut held, mut paused) = (now(), false, false);
    let mut flushing = None;
    while guard.try_wait()?.is_none() {
        if now() >= next_ask {
            let _ = up.try_send(Up::Ask { node, request: gate.ask(now()) });
            next_ask = now() + heartbeat;
        }
        let left = gate.holding().left(now());
        if left.is_none() {
            paused = true;
            family.pause_firmly();
        } else if paused && !held {
            paused = !family.resume();
        }
        let lasts = match left {
            Some(Grant::For(left)) => left,
            Some(Grant::Unlimited) => heartbeat,
            None => REPAUSE,
        };
        match inbox.recv_timeout(lasts.min(now().until(next_ask))) {
            Ok(Down::Lease(requests, grant)) => {
                requests
                    .iter()
                    .filter(|asked| asked.0 == node)
                    .for_each(|asked| gate.answered(asked.1, grant));
            }
            Ok(Down::Do(number, action)) => {
                let count = match action {
                    Action::RollCall => u32::from(paused),
                    Action::Hold => {
                        (held, paused) = (true, true);
                        family.pause(HOLD_PATIENCE)
                    }
                    Action::Stirred if held => family.pause(Duration::ZERO),
                    Action::Stirred => 0,
                    Action::Release => {
                        held = false;
                        0
                    }
                    Action::Flush => {
                        flushing.get_or_insert_with(|| family.flush());
                        u32::from(flushing.take_if(|thread| thread.is_finished()).is_none())
                    }
                    Action::Signal(signal) => family.ask_to_stop(signal),
                    Action::Saving => family.still_saving(),
                    Action::Kill => family.kill(),
                };
                let _ = up.try_send(Up::Did { node, number, count });
            }
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => break,
        }
    }
    family.kill();
    guard.wait()?;
    Ok(())
}
