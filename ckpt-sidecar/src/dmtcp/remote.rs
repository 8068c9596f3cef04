//! Running a command on another of the job's nodes, under DMTCP.
//!
//! The asker listens, and files a request. The sidecar has that node start a *task*, which connects
//! back, runs the command, and carries its streams and its exit code. Both ends are under DMTCP, so
//! their connection is saved and restored like any other.

use super::{GROUP_VARIABLE, anchor::Layout};
use crate::{commit, exit_code, lock};
use anyhow::{Context, Result, bail};
use decent_model::Digest;
use decent_store::disk::{self, Outlives};
use serde::{Deserialize, Serialize};
use std::{
    ffi::OsString,
    io::{self, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

/// In the attempt's directory.
pub const REQUESTS: &str = "requests";
const LAUNCH_PATIENCE: Duration = Duration::from_secs(600);
const LARGEST_FRAME: u32 = 16 << 20;

/// What the job's processes have to tell the sidecar.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Its asker removes it once the task has connected.
    Launch {
        group: usize,
        address: SocketAddr,
        secret: String,
    },
    /// The job has tried something that would run outside DMTCP.
    Refusal(String),
    /// A part of the job that is not the user's has died.
    Crash(String),
    Exit(i32),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    pub words: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    pub dir: PathBuf,
}

#[derive(Clone, Copy)]
enum Frame {
    Input,
    Output,
    Errors,
    Exit,
    Order,
}

pub fn file(request: &Request) -> Result<PathBuf> {
    let dir = commit::run_dir()?;
    let path = dir.join(REQUESTS).join(format!("{:.16}", crate::secret()?));
    disk::write_json(&path, request, Outlives::Process)?;
    commit::ring(&dir);
    Ok(path)
}

impl Order {
    /// With this process's directory and environment, but not what belongs to its group.
    pub fn here(words: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Self> {
        let is_own = |name: &OsString| {
            name == GROUP_VARIABLE || name.as_encoded_bytes().starts_with(b"DMTCP_")
        };
        let env = std::env::vars_os().filter(|(name, _)| !is_own(name)).collect();
        Ok(Self {
            words: words.into_iter().map(Into::into).collect(),
            env,
            dir: std::env::current_dir()?,
        })
    }

    fn command(&self) -> Result<Command> {
        let mut command = Command::new(self.words.first().context("there is no command")?);
        command.args(&self.words[1..]).envs(self.env.iter().cloned()).current_dir(&self.dir);
        Ok(command)
    }
}

fn send(stream: &Mutex<TcpStream>, frame: Frame, bytes: &[u8]) -> io::Result<()> {
    lock(stream)
        .write_all(&[&[frame as u8][..], &(bytes.len() as u32).to_le_bytes(), bytes].concat())
}

fn receive(mut stream: &TcpStream) -> Result<(Frame, Vec<u8>)> {
    let mut head = [0; 5];
    stream.read_exact(&mut head)?;
    let [kind, length @ ..] = head;
    let frame = [Frame::Input, Frame::Output, Frame::Errors, Frame::Exit, Frame::Order]
        .get(kind as usize)
        .copied();
    let mut bytes = vec![0; u32::from_le_bytes(length).min(LARGEST_FRAME) as usize];
    stream.read_exact(&mut bytes)?;
    Ok((frame.context("a frame is malformed")?, bytes))
}

/// An empty frame ends it: DMTCP cannot restore a socket that is half closed.
fn pump(
    mut from: impl Read + Send + 'static,
    stream: &Arc<Mutex<TcpStream>>,
    frame: Frame,
) -> thread::JoinHandle<()> {
    let stream = stream.clone();
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        loop {
            let length = match from.read(&mut buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                read => read.unwrap_or(0),
            };
            if send(&stream, frame, &buffer[..length]).is_err() || length == 0 {
                return;
            }
        }
    })
}

fn connect(layout: &Layout, group: usize) -> Result<TcpStream> {
    let (listener, secret) = (TcpListener::bind((layout.address, 0))?, crate::secret()?);
    let request =
        file(&Request::Launch { group, address: listener.local_addr()?, secret: secret.clone() })?;
    let began = Instant::now();
    listener.set_nonblocking(true)?;
    while began.elapsed() < LAUNCH_PATIENCE {
        let Ok((mut stream, _)) = listener.accept() else {
            thread::sleep(Duration::from_millis(5).max(began.elapsed() / 20));
            continue;
        };
        let mut shown = vec![0; secret.len()];
        stream.set_read_timeout(Some(Duration::from_secs(5)))?;
        if stream.read_exact(&mut shown).is_ok()
            && Digest::of(&shown) == Digest::of(secret.as_bytes())
        {
            stream.set_read_timeout(None)?;
            drop(listener);
            disk::remove_file(&request)?;
            return Ok(stream);
        }
    }
    disk::remove_file(&request)?;
    bail!("no task started on {}", layout.groups[group].host)
}

/// Returns the command's exit code. Without `input`, it has none.
pub fn run(layout: &Layout, group: usize, order: &Order, input: Option<Stdio>) -> Result<i32> {
    if std::env::var(GROUP_VARIABLE).is_ok_and(|own| own == group.to_string()) {
        let status = order.command()?.stdin(input.unwrap_or_else(Stdio::null)).status();
        return status.map(exit_code).with_context(|| format!("cannot run {:?}", order.words[0]));
    }
    let stream = connect(layout, group)?;
    let out = Arc::new(Mutex::new(stream.try_clone()?));
    send(&out, Frame::Order, &serde_json::to_vec(order)?)?;
    match input {
        Some(_) => drop(pump(io::stdin(), &out, Frame::Input)),
        None => send(&out, Frame::Input, b"")?,
    }
    loop {
        match receive(&stream)
            .with_context(|| format!("lost the task on {}", layout.groups[group].host))?
        {
            (Frame::Output, bytes) => {
                io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush())?
            }
            (Frame::Errors, bytes) => io::stderr().write_all(&bytes)?,
            (_, bytes) => return Ok(serde_json::from_slice(&bytes)?),
        }
    }
}

/// `decent-ckpt task`.
pub fn serve(request: &Path) -> Result<()> {
    let Some(Request::Launch { address, secret, .. }) = disk::read_json(request)? else {
        return Ok(());
    };
    let mut stream =
        TcpStream::connect(address).with_context(|| format!("cannot reach {address}"))?;
    stream.write_all(secret.as_bytes())?;
    let order: Order = serde_json::from_slice(&receive(&stream)?.1)?;
    let out = Arc::new(Mutex::new(stream.try_clone()?));
    let child = order
        .command()?
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    let mut child = match child {
        Ok(child) => child,
        Err(error) => {
            send(
                &out,
                Frame::Errors,
                format!("decent-ckpt: cannot run {:?}: {error}\n", order.words[0]).as_bytes(),
            )?;
            return Ok(send(&out, Frame::Exit, b"127")?);
        }
    };
    let pumps = [
        child.stdout.take().map(|from| pump(from, &out, Frame::Output)),
        child.stderr.take().map(|from| pump(from, &out, Frame::Errors)),
    ];
    let (mut input, pid) = (child.stdin.take(), child.id());
    let feed = thread::spawn(move || {
        while let Ok((_, bytes)) = receive(&stream) {
            input.take_if(|input| bytes.is_empty() || input.write_all(&bytes).is_err());
        }
        // The asker has gone. DMTCP has given the child another number than the kernel's, and only
        // the C library's `kill` knows it.
        let _ = nix::sys::signal::kill(
            nix::unistd::Pid::from_raw(pid as i32),
            nix::sys::signal::SIGTERM,
        );
    });
    pumps.into_iter().flatten().for_each(|pump| drop(pump.join()));
    let code = exit_code(child.wait()?);
    send(&out, Frame::Exit, code.to_string().as_bytes())?;
    // Closing first could reset the connection before the asker has read it all.
    drop(feed.join());
    Ok(())
}
