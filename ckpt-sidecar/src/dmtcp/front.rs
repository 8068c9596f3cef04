//! The only way to the coordinator, which takes anyone's orders.
//!
//! It listens on a socket in the private anchor. On each node a *door* on the loopback address admits
//! only processes of the job's account. The other nodes' doors pass through the head's *gate*, which
//! wants the attempt's secret.

use anyhow::{Context, Result};
use decent_model::Digest;
use serde::{Deserialize, Serialize};
use std::{
    io,
    net::{Ipv4Addr, SocketAddr, SocketAddrV4, ToSocketAddrs, UdpSocket},
    path::PathBuf,
    time::Duration,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpSocket, TcpStream, UnixStream},
};

const GREETING_PATIENCE: Duration = Duration::from_secs(10);

/// Where a door or the gate leads.
#[derive(Clone, Serialize, Deserialize)]
pub enum Way {
    Coordinator(PathBuf),
    Gate(SocketAddrV4, String),
}

/// This node's address, as another host sees it.
pub fn address_towards(host: &str) -> Result<Ipv4Addr> {
    let mut addresses =
        (host, 9).to_socket_addrs().with_context(|| format!("cannot look up the node {host}"))?;
    let probe = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    // This only picks a route, and sends nothing.
    probe.connect(
        addresses
            .find(SocketAddr::is_ipv4)
            .with_context(|| format!("the node {host} has no IPv4 address"))?,
    )?;
    match probe.local_addr()? {
        SocketAddr::V4(own) => Ok(*own.ip()),
        SocketAddr::V6(_) => anyhow::bail!("the route to {host} is not by IPv4"),
    }
}

/// Returns its port.
pub fn open_door(way: Way) -> Result<u16> {
    open(Ipv4Addr::LOCALHOST, None, way)
}

pub fn open_gate(address: Ipv4Addr, way: Way) -> Result<Way> {
    let secret = crate::secret()?;
    Ok(Way::Gate(SocketAddrV4::new(address, open(address, Some(secret.clone()), way)?), secret))
}

fn open(address: Ipv4Addr, secret: Option<String>, way: Way) -> Result<u16> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = runtime.block_on(async {
        let socket = TcpSocket::new_v4()?;
        socket.bind((address, 0).into())?;
        socket.listen(4096)
    })?;
    let port = listener.local_addr()?.port();
    std::thread::spawn(move || runtime.block_on(serve(listener, secret, way)));
    Ok(port)
}

async fn serve(listener: TcpListener, secret: Option<String>, way: Way) {
    loop {
        match listener.accept().await {
            Ok((guest, _)) => drop(tokio::spawn(admit(guest, secret.clone(), way.clone()))),
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn admit(mut guest: TcpStream, secret: Option<String>, way: Way) -> io::Result<()> {
    let welcome = match secret {
        Some(secret) => {
            let mut shown = vec![0; secret.len()];
            tokio::time::timeout(GREETING_PATIENCE, guest.read_exact(&mut shown)).await??;
            Digest::of(&shown) == Digest::of(secret.as_bytes())
        }
        None => {
            let ends = (guest.peer_addr()?, guest.local_addr()?);
            tokio::task::spawn_blocking(move || is_ours(ends)).await?
        }
    };
    guest.set_nodelay(true)?;
    match way {
        _ if !welcome => Ok(()),
        Way::Coordinator(path) => {
            copy_bidirectional(&mut guest, &mut UnixStream::connect(path).await?).await.map(drop)
        }
        Way::Gate(address, secret) => {
            let mut gate = TcpStream::connect(address).await?;
            gate.set_nodelay(true)?;
            gate.write_all(secret.as_bytes()).await?;
            copy_bidirectional(&mut guest, &mut gate).await.map(drop)
        }
    }
}

/// Whether the socket with these local and remote addresses is open, and this account's.
fn is_ours(ends: (SocketAddr, SocketAddr)) -> bool {
    let find = |_| {
        let mut sockets = procfs::net::tcp().ok()?.into_iter();
        sockets.find(|socket| (socket.local_address, socket.remote_address) == ends)
    };
    // The table is not read at one instant, and may skip a line.
    (0..3).find_map(find).is_some_and(|socket| {
        socket.inode != 0 && socket.uid == rustix::process::geteuid().as_raw()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{
        io::{Read, Write},
        net::TcpStream,
        os::unix::net::UnixListener,
    };

    #[test]
    fn the_gate_admits_only_a_door_that_has_its_secret() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("coordinator");
        let coordinator = UnixListener::bind(&path).unwrap();
        std::thread::spawn(move || {
            coordinator.incoming().flatten().for_each(|mut guest| drop(guest.write(b"hello")))
        });
        let Way::Gate(gate, secret) =
            open_gate(Ipv4Addr::LOCALHOST, Way::Coordinator(path)).unwrap()
        else {
            panic!()
        };
        let hears = |secret: String| {
            let (door, mut heard) = (open_door(Way::Gate(gate, secret)).unwrap(), String::new());
            let _ =
                TcpStream::connect((Ipv4Addr::LOCALHOST, door)).unwrap().read_to_string(&mut heard);
            heard
        };
        assert_eq!([hears("0".repeat(secret.len())), hears(secret)], ["", "hello"]);
    }
}
