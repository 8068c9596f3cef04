//! A connection that carries many requests at once, in both directions, within stated limits.

use crate::{Failure, Reply, frame::Frame, lock};
use decent_protocol::wire::{Request, VERSION};
use futures::{AsyncReadExt, FutureExt, future::BoxFuture};
use serde::de::DeserializeOwned;
use std::{
    future::poll_fn,
    sync::{Arc, Mutex},
    task::Poll,
    time::{Duration, Instant},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, BufWriter},
    sync::{Semaphore, mpsc, oneshot},
    time::timeout,
};
use tokio_util::{compat::TokioAsyncReadCompatExt, io::InspectReader, sync::CancellationToken};

/// A quiet connection is pinged after the first of these, and given up after the second.
const QUIET: Duration = Duration::from_secs(3);
const DEAD: Duration = Duration::from_secs(10);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const BULK_TIMEOUT: Duration = Duration::from_secs(600);

/// Answers a request and its body.
pub type Handler =
    Arc<dyn Fn(Request, Vec<u8>) -> BoxFuture<'static, Result<Reply, Failure>> + Send + Sync>;

pub fn handler<F>(answer: impl Fn(Request, Vec<u8>) -> F + Send + Sync + 'static) -> Handler
where
    F: Future<Output = Result<Reply, Failure>> + Send + 'static,
{
    Arc::new(move |request, body| answer(request, body).boxed())
}

/// What one connection may ask of us.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub json: usize,
    pub body: usize,
    pub at_once: usize,
    pub per_second: u32,
}

impl Limits {
    /// For a peer, an enrolled agent, and an agent's own operator.
    pub const TRUSTED: Self =
        Self { json: 8 << 20, body: decent_store::MAX_OBJECT, at_once: 128, per_second: 20_000 };
    /// For a key that we do not know, which can only enrol or show a ticket.
    pub const STRANGER: Self = Self { json: 2 << 20, body: 0, at_once: 4, per_second: 50 };
}

#[derive(Clone)]
pub struct Link(Arc<Shared>);

struct Shared {
    open: mpsc::UnboundedSender<oneshot::Sender<yamux::Stream>>,
    closed: CancellationToken,
    heard: Arc<Mutex<Instant>>,
    /// Separate lanes, so that files never keep a lease waiting.
    calls: Semaphore,
    bulk: Semaphore,
}

impl Link {
    pub fn start<S>(stream: S, dialled: bool, limits: Limits, handler: Handler) -> Self
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let heard = Arc::new(Mutex::new(Instant::now()));
        let stamp = heard.clone();
        let stream = InspectReader::new(BufWriter::with_capacity(1 << 15, stream), move |_| {
            *lock(&stamp) = Instant::now()
        });
        let mut config = yamux::Config::default();
        // Room for our own calls, and for enough of theirs that an excess is refused in words.
        let streams = 96 + 2 * limits.at_once;
        config
            .set_max_num_streams(streams)
            .set_max_connection_receive_window(Some(streams * (256 << 10) + 2 * limits.body));
        let mode = if dialled { yamux::Mode::Client } else { yamux::Mode::Server };
        let connection = yamux::Connection::new(stream.compat(), config, mode);

        let (open, opens) = mpsc::unbounded_channel();
        let closed = CancellationToken::new();
        let link = Self(Arc::new(Shared {
            open,
            closed,
            heard,
            calls: Semaphore::new(48),
            bulk: Semaphore::new(16),
        }));
        let running = link.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = drive(connection, opens, Door::new(limits, handler)) => {}
                () = running.keep_alive() => {}
                () = running.closed() => {}
            }
            running.close();
        });
        link
    }

    pub fn close(&self) {
        self.0.closed.cancel();
    }

    pub async fn closed(&self) {
        self.0.closed.cancelled().await;
    }

    pub fn is_closed(&self) -> bool {
        self.0.closed.is_cancelled()
    }

    /// When anything last arrived.
    pub fn heard(&self) -> Instant {
        *lock(&self.0.heard)
    }

    pub async fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T, Failure> {
        self.call(request, Vec::new()).await?.read()
    }

    pub async fn call(&self, request: &Request, body: Vec<u8>) -> Result<Reply, Failure> {
        let (lane, patience) = if request.is_bulk() {
            (&self.0.bulk, BULK_TIMEOUT)
        } else {
            (&self.0.calls, CALL_TIMEOUT)
        };
        let _turn = lane.acquire().await;
        timeout(patience, self.exchange(VERSION, request, body))
            .await
            .map_err(|_| Failure::unavailable("no answer in time"))?
    }

    pub(crate) async fn exchange(
        &self,
        tag: u16,
        request: &impl serde::Serialize,
        body: Vec<u8>,
    ) -> Result<Reply, Failure> {
        let lost = || Failure::unavailable("the connection is closed");
        let frame =
            Frame { tag, json: serde_json::to_vec(request).map_err(Failure::refused)?, body };
        let (sender, opened) = oneshot::channel();
        self.0.open.send(sender).map_err(|_| lost())?;
        let (mut incoming, mut outgoing) = opened.await.map_err(|_| lost())?.split();
        // The other end may refuse a request unread, and then only its reply says why.
        let write = async move {
            let _ = frame.write(&mut outgoing).await;
            drop(frame);
            std::future::pending().await
        };
        let reply = tokio::select! {
            reply = Frame::read(&mut incoming, Limits::TRUSTED.json, Limits::TRUSTED.body) => reply,
            never = write => never,
        };
        reply
            .map_err(
                |failure| if self.is_closed() { lost() } else { Failure::unavailable(failure) },
            )?
            .into_result()
    }

    async fn keep_alive(&self) {
        while self.heard().elapsed() < DEAD {
            tokio::time::sleep(QUIET.saturating_sub(self.heard().elapsed()).max(QUIET / 3)).await;
            if self.heard().elapsed() >= QUIET {
                let _ = timeout(QUIET, self.exchange(VERSION, &Request::Ping, Vec::new())).await;
            }
        }
    }
}

async fn drive<S: futures::AsyncRead + futures::AsyncWrite + Unpin>(
    mut connection: yamux::Connection<S>,
    mut opens: mpsc::UnboundedReceiver<oneshot::Sender<yamux::Stream>>,
    mut door: Door,
) {
    let mut waiting = None;
    poll_fn(|context| {
        loop {
            if waiting.is_none()
                && let Poll::Ready(next) = opens.poll_recv(context)
            {
                waiting = next;
            }
            if waiting.is_some()
                && let Poll::Ready(opened) = connection.poll_new_outbound(context)
            {
                let (Some(caller), Ok(stream)) = (waiting.take(), opened) else {
                    return Poll::Ready(());
                };
                let _ = caller.send(stream);
                continue;
            }
            match std::task::ready!(connection.poll_next_inbound(context)) {
                Some(Ok(stream)) => door.admit(stream),
                _ => return Poll::Ready(()),
            }
        }
    })
    .await;
}

/// Applies the limits to incoming requests, and answers them.
struct Door {
    limits: Limits,
    handler: Handler,
    room: Arc<Semaphore>,
    second: (Instant, u32),
}

impl Door {
    fn new(limits: Limits, handler: Handler) -> Self {
        Self {
            limits,
            handler,
            room: Arc::new(Semaphore::new(limits.at_once)),
            second: (Instant::now(), 0),
        }
    }

    fn admit(&mut self, mut stream: yamux::Stream) {
        let Limits { json, body, at_once, per_second } = self.limits;
        if self.second.0.elapsed() >= Duration::from_secs(1) {
            self.second = (Instant::now(), 0);
        }
        self.second.1 += 1;
        let admitted = match self.room.clone().try_acquire_owned() {
            _ if self.second.1 > per_second => {
                Err(format!("more than {per_second} requests a second"))
            }
            turn => turn.map_err(|_| format!("more than {at_once} requests at once")),
        };
        let handler = self.handler.clone();
        tokio::spawn(timeout(BULK_TIMEOUT, async move {
            let answer = async {
                let _turn = admitted.map_err(Failure::Unavailable)?;
                let frame = Frame::read(&mut stream, json, body).await?;
                if frame.tag != VERSION {
                    let theirs = frame.tag;
                    return Err(Failure::unavailable(format!(
                        "protocol version {theirs} was sent, and this end speaks {VERSION}"
                    )));
                }
                match serde_json::from_slice(&frame.json) {
                    Ok(Request::Ping) => Reply::of(&()),
                    Ok(request) => handler(request, frame.body).await,
                    Err(error) => Err(Failure::refused(format!("an unreadable request: {error}"))),
                }
            };
            Frame::from_result(answer.await).write(&mut stream).await
        }));
    }
}
