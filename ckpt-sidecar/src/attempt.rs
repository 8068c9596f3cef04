//! An attempt from the outside: learning its size, having it supervised, and recording its end.

use crate::{
    crew::Crew,
    launch, now,
    spool::Spool,
    supervisor::{Event, Supervisor, TICK},
    venue,
};
use anyhow::{Context, Result, ensure};
use decent_model::Ending;
use decent_protocol::{
    ending::Facts,
    spool::{FORMAT, RunEnd, RunSpec, spec_file},
};
use decent_store::disk::{self, Outlives};
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use std::{fmt, fs::File, path::Path, sync::mpsc, thread, time::Duration};

pub fn run(dir: &Path) -> Result<()> {
    let began = now();
    let submitted = read_spec(dir, 0)?.context("the agent no longer wants this attempt")?;
    File::create_new(dir.join("claimed")).context("this attempt has been started before")?;
    let script = launch::write_script(dir, &submitted);

    let (sender, events) = mpsc::channel();
    let (mut signals, terminated) =
        (signal_hook::iterator::Signals::new([SIGTERM, SIGINT, SIGHUP])?, sender.clone());
    thread::spawn(move || signals.forever().try_for_each(|_| terminated.send(Event::Terminated)));
    let spool = Spool::start(dir, &submitted, sender.clone());

    let supervise = || match script.and_then(|()| as_allocated(dir, submitted, &spool, &events))? {
        Ok(mut spec) => {
            let hosts = venue::settle(dir, &mut spec)?;
            let supervisor =
                Supervisor::new((dir, &spec, &hosts), began, spool.clone(), (sender, events));
            anyhow::Ok(supervisor?.supervise())
        }
        Err(facts) => Ok((facts.judge(), None)),
    };
    let (end, crew) = supervise().unwrap_or_else(|error| (setup_failed(&error), None));
    // The record is worth a wait: without it, a job that has finished runs again.
    let mut tries = 0;
    while let Err(error) = spool.tell(Outlives::PowerCut, |state| state.end = Some(end.clone())) {
        tries += 1;
        ensure!(tries < 60 && !error.is_not_found(), "cannot record the attempt's end: {error}");
        thread::sleep(Duration::from_secs(1));
    }
    crew.into_iter().for_each(Crew::dismiss);
    if end.ending != Ending::Interrupted && end.all_stopped {
        spool.linger();
    }
    Ok(())
}

fn read_spec(dir: &Path, revision: u32) -> Result<Option<RunSpec>> {
    let spec: Option<RunSpec> = disk::read_json(&dir.join(spec_file(revision)))?;
    let format = spec.as_ref().map_or(FORMAT, |spec| spec.format);
    ensure!(format == FORMAT, "the agent wrote format {format}, and this sidecar reads {FORMAT}");
    Ok(spec)
}

/// A job may be resized until the instant that it starts, so only the agent can say which size it
/// got. The inner error is what ended the attempt first.
fn as_allocated(
    dir: &Path,
    submitted: RunSpec,
    spool: &Spool,
    events: &mpsc::Receiver<Event>,
) -> Result<Result<RunSpec, Facts>> {
    if !submitted.job.may_be_resized() {
        return Ok(Ok(submitted));
    }
    loop {
        let answer = spool.answer();
        if answer.stop {
            return Ok(Err(Facts { dismissed: true, ..Facts::default() }));
        }
        if answer.request > 0
            && let Some(spec) = read_spec(dir, answer.revision)?
        {
            return Ok(Ok(spec));
        }
        if matches!(events.recv_timeout(TICK), Ok(Event::Terminated)) {
            return Ok(Err(Facts { interrupted: true, ..Facts::default() }));
        }
    }
}

/// An error that says how the attempt is to end.
#[derive(Debug, Serialize, Deserialize)]
pub struct Failure(pub Ending, pub String);

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.1)
    }
}

impl std::error::Error for Failure {}

impl Failure {
    pub fn of(error: &anyhow::Error) -> Self {
        let ending = error.downcast_ref::<Self>().map_or(Ending::SetupFailed, |failure| failure.0);
        Self(ending, format!("{error:#}"))
    }

    /// For an error in reading a checkpoint. Only a loss of data is the checkpoint's own fault.
    pub fn restoring(error: decent_store::Error) -> Self {
        let ending = if error.is_loss() { Ending::RestoreFailed } else { Ending::SetupFailed };
        Self(ending, format!("cannot restore the job's files: {error}"))
    }
}

pub fn setup_failed(error: &anyhow::Error) -> RunEnd {
    RunEnd {
        ending: Failure::of(error).0,
        exit_code: None,
        message: format!("{error:#}"),
        all_stopped: true,
    }
}
