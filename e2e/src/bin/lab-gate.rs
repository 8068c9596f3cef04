//! Shows one site's apiserver on the host's loopback. Nothing else of a lab can be reached from
//! outside it.
//!
//! `lab-gate PORT_FILE PID_FILE` listens on a free port and writes it to the first file. The second
//! names a process in the site's network namespace, which changes when the site is started again.

use anyhow::{Context, Result};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use std::{
    fs::{self, File},
    io,
    net::{Shutdown, TcpListener, TcpStream},
    os::fd::AsFd,
    thread,
};

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let (port_file, pid_file) =
        arguments.next().zip(arguments.next()).context("usage: lab-gate PORT_FILE PID_FILE")?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    fs::write(port_file, format!("{}\n", listener.local_addr()?.port()))?;
    for outside in listener.incoming().flatten() {
        let pid_file = pid_file.clone();
        thread::spawn(move || forward(&outside, &pid_file));
    }
    Ok(())
}

fn forward(outside: &TcpStream, pid_file: &str) -> Result<()> {
    let pid: u32 =
        fs::read_to_string(pid_file)?.split_whitespace().next().unwrap_or_default().parse()?;
    // Only this thread moves, and the socket that it already has stays where it was made.
    move_into_link_name_space(
        File::open(format!("/proc/{pid}/ns/net"))?.as_fd(),
        Some(LinkNameSpaceType::Network),
    )?;
    let inside = TcpStream::connect("127.0.0.1:6443")?;
    let copy = |mut from: &TcpStream, mut to: &TcpStream| {
        let _ = to.set_nodelay(true).and_then(|()| io::copy(&mut from, &mut to));
        let _ = to.shutdown(Shutdown::Both);
    };
    thread::scope(|scope| {
        scope.spawn(|| copy(outside, &inside));
        copy(&inside, outside);
    });
    Ok(())
}
