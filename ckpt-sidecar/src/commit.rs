//! `decent-ckpt commit`, and the sidecar's end of it and of the job's other requests.
//!
//! A request is a file, so it works from any node. The sidecar removes a commit's when the snapshot
//! is done. A named pipe, which joins processes only on one node, saves the wait for the next look.

use crate::{RUN_DIR_VARIABLE, supervisor::Event};
use anyhow::{Context, Result};
use decent_store::{At, disk};
use rustix::fs::{CWD, Mode, OFlags};
use std::{
    fs::File,
    io::{Read, Write},
    path::{Path, PathBuf},
    sync::mpsc,
    thread,
    time::Duration,
};

const REQUESTS: &str = "commits";
const PIPE: &str = "commit.pipe";

pub fn run_dir() -> Result<PathBuf> {
    Ok(std::env::var_os(RUN_DIR_VARIABLE)
        .context("this works only inside a DecentSched job")?
        .into())
}

/// Has the sidecar look now, if it is on this node.
pub fn ring(dir: &Path) {
    if let Ok(pipe) =
        rustix::fs::open(dir.join(PIPE), OFlags::WRONLY | OFlags::NONBLOCK, Mode::empty())
    {
        let _ = File::from(pipe).write(b"!");
    }
}

pub fn request() -> Result<()> {
    let dir = run_dir()?;
    let request = tempfile::Builder::new()
        .prefix("commit")
        .tempfile_in(dir.join(REQUESTS))
        .context("cannot ask the sidecar")?;
    let request = request.into_temp_path();
    ring(&dir);
    let mut pause = Duration::from_millis(2);
    while request.try_exists().context("cannot tell whether the snapshot is done")? {
        thread::sleep(pause);
        pause = (pause * 5 / 4).min(Duration::from_millis(250));
    }
    Ok(())
}

pub struct Requests(PathBuf);

impl Requests {
    pub fn listen(dir: &Path, events: mpsc::Sender<Event>) -> Result<Self> {
        disk::private_dir(&dir.join(REQUESTS))?;
        let pipe = dir.join(PIPE);
        // Some parallel file systems have no named pipes.
        if rustix::fs::mkfifoat(CWD, &pipe, Mode::RUSR | Mode::WUSR).is_ok() {
            let mut pipe = File::options().read(true).write(true).open(&pipe).at(&pipe)?;
            thread::spawn(move || {
                while pipe.read(&mut [0; 64]).is_ok() && events.send(Event::News).is_ok() {}
            });
        }
        Ok(Self(dir.join(REQUESTS)))
    }

    pub fn waiting(&self) -> Vec<PathBuf> {
        disk::list(&self.0).unwrap_or_default().into_iter().map(|(_, path)| path).collect()
    }
}
