//! The files that a script has named for its output. The job writes to them itself, so that they are
//! saved with it, and a thread copies what they gain into its log.

use crate::launch;
use anyhow::{Context, Result, ensure};
use decent_protocol::spool::RunSpec;
use decent_store::At;
use std::{
    fs::{self, File},
    io::{self, Seek},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    process::Command,
    sync::mpsc,
    thread::{self, JoinHandle},
    time::Duration,
};

const GLANCE: Duration = Duration::from_millis(500);

pub struct Transcript {
    output: Option<File>,
    error: Option<File>,
    copier: Option<(mpsc::Sender<()>, JoinHandle<io::Result<()>>)>,
}

/// One handle for the job, and one at the file's end for us.
fn open(work_dir: &Path, name: &str, afresh: bool) -> Result<(File, File)> {
    let (path, top) = (work_dir.join(name), work_dir.canonicalize().at(work_dir)?);
    let nearest = path.ancestors().skip(1).find_map(|dir| dir.canonicalize().ok());
    let inside = decent_model::validate::is_inside(name.as_bytes());
    ensure!(
        inside && nearest.is_some_and(|dir| dir.starts_with(top)),
        "it leads out of the work directory"
    );
    path.parent().into_iter().try_for_each(fs::create_dir_all)?;
    let no_link = rustix::fs::OFlags::NOFOLLOW.bits() as i32;
    let file = File::options().append(true).create(true).custom_flags(no_link).open(&path)?;
    afresh.then(|| file.set_len(0)).transpose()?;
    let mut reader = File::open(&path)?;
    reader.seek(io::SeekFrom::End(0))?;
    Ok((file, reader))
}

impl Transcript {
    /// `None` if the job has named no files.
    pub fn begin(dir: &Path, spec: &RunSpec) -> Result<Option<Self>> {
        let Some(batch) =
            spec.job.batch.as_ref().filter(|it| it.output.is_some() || it.error.is_some())
        else {
            return Ok(None);
        };
        let (afresh, mut readers) = (!batch.append && spec.resumes.is_none(), Vec::new());
        let mut open = |name: &String| {
            let opened = open(&spec.work_dir, name, afresh);
            let (file, reader) =
                opened.with_context(|| format!("cannot write the job's output to {name:?}"))?;
            readers.push(reader);
            anyhow::Ok(file)
        };
        let output = batch.output.as_ref().map(&mut open).transpose()?;
        let error =
            batch.error.as_ref().filter(|_| batch.error != batch.output).map(open).transpose()?;
        let (mut log, (stop, stopped)) = (launch::log(dir)?, mpsc::channel());
        let copier = thread::spawn(move || {
            loop {
                let is_last = stopped.recv_timeout(GLANCE) != Err(mpsc::RecvTimeoutError::Timeout);
                // A full disk may have room again later.
                let copied =
                    readers.iter_mut().try_for_each(|reader| io::copy(reader, &mut log).map(drop));
                if is_last {
                    return copied;
                }
            }
        });
        Ok(Some(Self { output, error, copier: Some((stop, copier)) }))
    }

    pub fn attach(&self, command: &mut Command) -> io::Result<()> {
        if let Some(output) = &self.output {
            command.stdout(output.try_clone()?);
        }
        if let Some(error) = self.error.as_ref().or(self.output.as_ref()) {
            command.stderr(error.try_clone()?);
        }
        Ok(())
    }
}

/// The log is whole before the attempt's end is on record.
impl Drop for Transcript {
    fn drop(&mut self) {
        if let Some((stop, copier)) = self.copier.take() {
            drop(stop);
            let _ = copier.join();
        }
    }
}
