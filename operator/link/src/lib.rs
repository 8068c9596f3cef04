//! How operators and agents reach each other: mutual TLS, with requests in both directions over
//! one connection, so that either end may be the one that dials.

mod batch;
mod channel;
mod frame;
pub mod identity;
mod proxy;
pub mod tls;
pub mod transfer;

pub use batch::by_size;
pub use channel::{Handler, Limits, Link, handler};
pub use frame::{Failure, Reply};

use decent_model::Time;
use decent_protocol::lease::{Moment, Now};
use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

/// This machine's clocks. The monotonic one also counts time spent suspended, as a lease must.
pub fn now() -> Now {
    let boot = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
    Now {
        mono: Moment(boot.try_into().unwrap_or_default()),
        wall: Time(since_1970().as_secs() as i64),
    }
}

fn since_1970() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// Sleeps until a moment, or for ever.
pub async fn sleep_until(moment: Option<Moment>) {
    match moment {
        Some(moment) => tokio::time::sleep(now().mono.until(moment)).await,
        None => std::future::pending().await,
    }
}

/// Runs file I/O off the threads that keep leases alive.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        // The runtime is shutting down, or the panic has already been reported.
        Err(_) => std::future::pending().await,
    }
}

/// A daemon's start-up: logs go to standard error, and a panic in any task ends the process, so
/// that it is started again from its durable state and never runs on with a part missing.
pub fn begin_daemon() {
    let logs = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
    match std::env::var("DECENT_LOG").as_deref() {
        Ok("json") => logs.json().flatten_event(true).init(),
        _ => logs.init(),
    }
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}

/// Poisoning needs a panic, which [`begin_daemon`] makes fatal.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests;
