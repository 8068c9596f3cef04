//! Running a command on another of the job's nodes.
//!
//! The asker listens, and has that node start a *task*, which connects back, shows a secret, runs the
//! command, and carries its streams and its exit code.

use crate::{dmtcp::GROUP_VARIABLE, exit_code, lock};
use anyhow::{Context, Result};
use decent_model::Digest;
use serde::{Deserialize, Serialize};
use std::{
    ffi::OsString,
    io::{self, Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    path::PathBuf,
    process::{Command, Stdio},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

/// By these a node's PBS daemon knows its own tasks.
const TASK_VARIABLES: [&str; 4] = ["PBS_TASKNUM", "PBS_NODENUM", "PBS_VNODENUM", "PBS_MOMPORT"];
const LAUNCH_PATIENCE: Duration = Duration::from_secs(600);
const LARGEST_FRAME: u32 = 16 << 20;

/// How a task finds its asker. It lies in a private file.
#[derive(Clone, Serialize, Deserialize)]
pub struct Call {
    pub address: SocketAddr,
    pub secret: String,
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

impl Order {
    /// With this process's directory and environment, but not what belongs to its group or node.
    pub fn here(words: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Self> {
        let is_own = |name: &OsString| {
            name == GROUP_VARIABLE
                || TASK_VARIABLES.iter().any(|own| name == own)
                || name.as_encoded_bytes().starts_with(b"DMTCP_")
        };
        let env = std::env::vars_os().filter(|(name, _)| !is_own(name)).collect();
        Ok(Self {
            words: words.into_iter().map(Into::into).collect(),
            env,
            dir: std::env::current_dir()?,
        })
    }

    pub fn run_here(&self, input: Option<Stdio>) -> Result<i32> {
        let status = self.command()?.stdin(input.unwrap_or_else(Stdio::null)).status();
        status.map(exit_code).with_context(|| format!("cannot run {:?}", self.words[0]))
    }

    fn command(&self) -> Result<Command> {
        let mut command = crate::step::command(&self.words)?;
        command.envs(self.env.iter().cloned()).current_dir(&self.dir);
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

impl Call {
    pub fn listen(address: Ipv4Addr) -> Result<(TcpListener, Self)> {
        let listener = TcpListener::bind((address, 0))?;
        listener.set_nonblocking(true)?;
        let call = Self { address: listener.local_addr()?, secret: crate::secret()? };
        Ok((listener, call))
    }

    /// `None` if it has not come in time, or by when there is no more `hope`.
    pub fn await_task(
        &self,
        listener: TcpListener,
        mut hope: impl FnMut() -> bool,
    ) -> Result<Option<TcpStream>> {
        let began = Instant::now();
        while began.elapsed() < LAUNCH_PATIENCE && hope() {
            let Ok((mut stream, _)) = listener.accept() else {
                thread::sleep(Duration::from_millis(5).max(began.elapsed() / 20));
                continue;
            };
            let mut shown = vec![0; self.secret.len()];
            stream.set_read_timeout(Some(Duration::from_secs(5)))?;
            if stream.read_exact(&mut shown).is_ok()
                && Digest::of(&shown) == Digest::of(self.secret.as_bytes())
            {
                stream.set_read_timeout(None)?;
                return Ok(Some(stream));
            }
        }
        Ok(None)
    }

    /// The task's part.
    pub fn serve(&self) -> Result<()> {
        let mut stream = TcpStream::connect(self.address)
            .with_context(|| format!("cannot reach {}", self.address))?;
        stream.write_all(self.secret.as_bytes())?;
        obey(stream)
    }
}

/// Gives a task its order, and returns the command's exit code. Without `input`, it has none.
pub fn attend(stream: TcpStream, order: &Order, input: Option<Stdio>) -> Result<i32> {
    stream.set_nodelay(true)?;
    let out = Arc::new(Mutex::new(stream.try_clone()?));
    send(&out, Frame::Order, &serde_json::to_vec(order)?)?;
    match input {
        Some(_) => drop(pump(io::stdin(), &out, Frame::Input)),
        None => send(&out, Frame::Input, b"")?,
    }
    loop {
        match receive(&stream)? {
            (Frame::Output, bytes) => {
                io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush())?
            }
            (Frame::Errors, bytes) => io::stderr().write_all(&bytes)?,
            (_, bytes) => return Ok(serde_json::from_slice(&bytes)?),
        }
    }
}

fn obey(stream: TcpStream) -> Result<()> {
    stream.set_nodelay(true)?;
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
