//! Moving snapshots and logs between an agent and an origin. Only what is missing is sent, so a
//! transfer that was cut carries on where it stopped.

use crate::{Failure, Link, Reply, blocking};
use decent_model::{Digest, PlacementId};
use decent_protocol::wire::{Data, LOG_PAGE, Request, ToOrigin};
use decent_store::{Store, disk};
use futures::{StreamExt, TryStreamExt, stream};
use std::path::Path;

/// Chunks in flight for one snapshot.
const WINDOW: usize = 4;
/// The most missing chunks that an origin names in one reply.
pub const MISSING_PAGE: usize = 50_000;

/// The way from an agent to one placement's origin.
pub struct Origin {
    pub link: Link,
    pub id: PlacementId,
}

impl Origin {
    async fn call(&self, data: Data, body: Vec<u8>) -> Result<Reply, Failure> {
        let message = ToOrigin::Data(self.id.clone(), data);
        self.link
            .call(&Request::ToOrigin { origin: self.id.origin.clone(), from: None, message }, body)
            .await
    }

    pub async fn push(&self, store: &Store, manifest: Digest) -> Result<(), Failure> {
        let stored = in_store(store, move |store| store.stored_manifest(manifest)).await?;
        let mut sent = Vec::new();
        loop {
            let missing: Vec<Digest> =
                self.call(Data::PutManifest(manifest), stored.clone()).await?.read()?;
            if missing.is_empty() {
                return Ok(());
            }
            if missing == sent {
                return Err(Failure::unavailable(
                    "the origin does not keep the chunks that it is sent",
                ));
            }
            let send = |chunk| async move {
                let stored = in_store(store, move |store| store.stored_chunk(chunk)).await?;
                let sent = self.call(Data::PutChunk(chunk), stored).await;
                if let Err(Failure::Lost(_)) = sent {
                    // The next checkpoint then stores it afresh.
                    in_store(store, move |store| store.scrub_chunk(chunk)).await?;
                }
                sent.map(drop)
            };
            stream::iter(missing.clone())
                .map(send)
                .buffer_unordered(WINDOW)
                .try_collect::<()>()
                .await?;
            sent = missing;
        }
    }

    pub async fn pull(&self, store: &Store, manifest: Digest) -> Result<(), Failure> {
        let stored = self.call(Data::GetManifest(manifest), Vec::new()).await?.body;
        let admit = || {
            let stored = stored.clone();
            in_store(store, move |store| store.admit_manifest(manifest, &stored))
        };
        let fetch = |chunk| async move {
            let stored = self.call(Data::GetChunk(chunk), Vec::new()).await?.body;
            in_store(store, move |store| store.admit_chunk(chunk, &stored)).await
        };
        stream::iter(admit().await?)
            .map(fetch)
            .buffer_unordered(WINDOW)
            .try_collect::<()>()
            .await?;
        admit().await.map(drop)
    }

    /// Sends a run's log, from the length that the origin was last known to hold, up to `end`.
    /// Returns the length that it holds now.
    pub async fn push_log(
        &self,
        run: u32,
        path: &Path,
        mut offset: u64,
        end: u64,
    ) -> Result<u64, Failure> {
        while offset < end {
            let path = path.to_owned();
            let page = blocking(move || disk::read_range(&path, offset, LOG_PAGE)).await?;
            if page.is_empty() {
                break;
            }
            let held = self.call(Data::AppendLog { run, offset }, page).await?.read()?;
            if held == offset {
                return Err(Failure::unavailable(
                    "the origin does not keep the log that it is sent",
                ));
            }
            offset = held;
        }
        Ok(offset)
    }
}

pub async fn in_store<T: Send + 'static>(
    store: &Store,
    work: impl FnOnce(&Store) -> decent_store::Result<T> + Send + 'static,
) -> Result<T, Failure> {
    let store = store.clone();
    Ok(blocking(move || work(&store)).await?)
}
