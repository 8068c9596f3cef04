//! Noticing that a sidecar has news. Each creates an empty file in one directory to say so.

use crate::{agent::Agent, placement::News};
use decent_link::blocking;
use decent_store::disk;
use rustix::fs::inotify;
use std::{fs::File, io::Read, path::Path, sync::Arc, time::Duration};
use tokio::{sync::Notify, time::timeout};

/// inotify does not see what other machines write to NFS.
const POLL: Duration = Duration::from_millis(500);

pub async fn listen(agent: Arc<Agent>) {
    let rung = Arc::new(Notify::new());
    if let Err(error) = watch(&agent.layout.bells(), rung.clone()) {
        tracing::info!(%error, "no inotify; relying on polling");
    }
    loop {
        let dir = agent.layout.bells();
        let take = move || {
            let bells = disk::list(&dir)?;
            // A bell goes before the state is read, so news that comes in between rings again.
            bells.iter().try_for_each(|(_, path)| disk::remove_file(path)).map(|()| bells)
        };
        for (attempt, _) in blocking(take).await.unwrap_or_default() {
            if let Some(id) = attempt.rsplit_once('_').and_then(|(id, _)| id.parse().ok()) {
                agent.tell(&id, News::Rang);
            }
        }
        let _ = timeout(POLL, rung.notified()).await;
    }
}

fn watch(dir: &Path, rung: Arc<Notify>) -> std::io::Result<()> {
    let events = inotify::init(inotify::CreateFlags::CLOEXEC)?;
    inotify::add_watch(&events, dir, inotify::WatchFlags::CREATE)?;
    let mut events = File::from(events);
    std::thread::spawn(move || {
        while events.read(&mut [0; 4096]).is_ok() {
            rung.notify_one();
        }
    });
    Ok(())
}
