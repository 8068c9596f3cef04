//! The supervisor of one node. It holds the pause timer, and touches no file that could hang.

use crate::{
    attempt::Failure,
    dmtcp::{anchor::Anchor, host::Host},
    now,
    processes::Family,
    talk::{self, Action, Down, NodeId, Up},
};
use anyhow::Result;
use decent_model::Name;
use decent_protocol::{gate::Gate, lease::Grant};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use std::{
    hash::{BuildHasher, RandomState},
    io,
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread,
    time::Duration,
};

/// While paused, how often to look for processes that have been launched or woken since.
const REPAUSE: Duration = Duration::from_millis(200);
/// How often to look whether the batch system has signalled.
const GLANCE: Duration = Duration::from_secs(1);
const HOLD_PATIENCE: Duration = Duration::from_secs(10);

/// The batch system signals everything when it ends a job, and the job must not outlive us.
pub fn outlive_signals() -> io::Result<Arc<AtomicBool>> {
    let signalled = Arc::<AtomicBool>::default();
    for signal in [SIGTERM, SIGINT, SIGHUP] {
        signal_hook::flag::register(signal, signalled.clone())?;
    }
    Ok(signalled)
}

pub fn guard(dir: &Path, anchor: Option<Name>) -> Result<()> {
    let anchor = anchor.map(Anchor::named);
    outlive_signals()?;
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    Family::new(dir, anchor.as_ref()).kill();
    anchor.iter().try_for_each(Anchor::clear)
}

/// It keeps the anchor claimed until it has cleared up.
fn start_guard(dir: &Path, anchor: Option<&Anchor>) -> Result<Child> {
    let claim = anchor.map(Anchor::claim).transpose()?;
    let mut command = Command::new(std::env::current_exe()?);
    command
        .arg("guard")
        .arg(dir)
        .args(anchor.map(|anchor| anchor.name().to_string()))
        .stdin(Stdio::piped())
        .stdout(claim.map_or_else(Stdio::null, Stdio::from))
        .stderr(Stdio::null())
        .process_group(0);
    Ok(command.spawn()?)
}

pub fn run(dir: &Path, heartbeat: Duration, anchor: Option<Name>) -> Result<()> {
    let (signalled, anchor) = (outlive_signals()?, anchor.map(Anchor::named));
    let mut guard = start_guard(dir, anchor.as_ref())?;
    let (down, inbox) = mpsc::channel();
    thread::spawn(move || {
        talk::receive::<Down>(io::stdin()).try_for_each(|message| down.send(message))
    });
    // A launcher that is cut off stops reading, and a full pipe must not hold up the timer.
    let (up, outbox) = mpsc::channel::<Up>();
    thread::spawn(move || {
        outbox.iter().try_for_each(|message| talk::send(&mut io::stdout(), &message))
    });

    let node: NodeId = RandomState::new().hash_one(std::process::id());
    let (mut family, mut gate) = (Family::new(dir, anchor.as_ref()), Gate::default());
    let host = anchor.map(|anchor| Arc::new(Host::new(node, dir, anchor)));
    let (mut next_ask, mut held, mut paused) = (now(), false, false);
    let mut flushing = None;
    while guard.try_wait()?.is_none() {
        if signalled.swap(false, Ordering::Relaxed) {
            let _ = up.send(Up::Warned);
        }
        if now() >= next_ask {
            let _ = up.send(Up::Ask { node, request: gate.ask(now()) });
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
        match inbox.recv_timeout(lasts.min(now().until(next_ask)).min(GLANCE)) {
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
                let _ = up.send(Up::Did { node, number, count });
            }
            Ok(Down::Chore(number, chore)) => {
                let Some((host, up)) = host.clone().map(|host| (host, up.clone())) else {
                    continue;
                };
                thread::spawn(move || {
                    let answer = host.perform(chore).map_err(|error| Failure::of(&error));
                    let json = serde_json::to_string(&answer).unwrap_or_default();
                    let mut rest = json.as_str();
                    loop {
                        let (text, after) = rest.split_at(rest.floor_char_boundary(talk::PIECE));
                        if up.send(Up::Piece { node, number, text: text.into() }).is_err()
                            || text.is_empty()
                        {
                            break;
                        }
                        rest = after;
                    }
                });
            }
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => break,
        }
    }
    family.kill();
    if !guard.wait()?.success() {
        host.iter().try_for_each(|host| host.anchor.clear())?;
    }
    Ok(())
}
