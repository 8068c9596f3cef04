//! S3 as the place of the site's objects. Each job has a folder in the bucket.

use anyhow::Context;
use decent_store::{
    At, Place, Result,
    disk::{self, Outlives},
};
use futures::{StreamExt, TryStreamExt};
use object_store::{
    ObjectStore, ObjectStoreExt, RetryConfig,
    aws::{AmazonS3, AmazonS3Builder},
    path::Path as Key,
};
use std::{
    collections::HashMap,
    io,
    path::{Path, PathBuf},
    time::Duration,
};
use tokio::runtime::Handle;

pub struct Bucket {
    client: AmazonS3,
    url: String,
    prefix: Key,
}

pub struct Folder {
    client: AmazonS3,
    prefix: Key,
    url: PathBuf,
    /// The job's shelf, by which a sweep finds the folder.
    shelf: PathBuf,
    runtime: Handle,
}

impl Bucket {
    pub async fn open(url: &str) -> anyhow::Result<Self> {
        let named = url
            .strip_prefix("s3://")
            .with_context(|| format!("{url:?} is not of the form s3://BUCKET/PREFIX"))?;
        let (bucket, prefix) = named.split_once('/').unwrap_or((named, ""));
        // Agents try again by themselves.
        let retry = RetryConfig {
            max_retries: 3,
            retry_timeout: Duration::from_secs(30),
            ..RetryConfig::default()
        };
        let client =
            AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry).build()?;
        let prefix = Key::parse(prefix)?;
        client
            .list(Some(&prefix))
            .next()
            .await
            .transpose()
            .with_context(|| format!("cannot read {url}"))?;
        Ok(Self { client, url: url.into(), prefix })
    }

    pub fn folder(&self, name: &str, shelf: PathBuf) -> Folder {
        let (prefix, url) = (self.prefix.clone().join(name), Path::new(&self.url).join(name));
        Folder { client: self.client.clone(), prefix, url, shelf, runtime: Handle::current() }
    }
}

impl Folder {
    fn key(&self, name: &str) -> Key {
        self.prefix.clone().join(name)
    }

    /// A store is only ever used from threads that may block.
    fn wait<T>(
        &self,
        name: &str,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T> {
        self.runtime.block_on(request).map_err(io::Error::from).at(&self.url.join(name))
    }
}

impl Place for Folder {
    fn path(&self) -> &Path {
        &self.url
    }

    fn get(&self, name: &str) -> Result<Vec<u8>> {
        self.wait(name, async { Ok(self.client.get(&self.key(name)).await?.bytes().await?.into()) })
    }

    fn has(&self, name: &str) -> Result<bool> {
        Ok(decent_store::if_present(self.wait(name, self.client.head(&self.key(name))))?.is_some())
    }

    fn put(&self, name: &str, bytes: &[u8], _: Outlives) -> Result<()> {
        disk::private_dir(&self.shelf)?;
        self.wait(name, self.client.put(&self.key(name), bytes.to_vec().into())).map(drop)
    }

    fn list(&self) -> Result<HashMap<String, u64>> {
        let objects = self.client.list(Some(&self.prefix));
        self.wait(
            "",
            objects
                .map_ok(|object| {
                    (object.location.filename().unwrap_or_default().to_owned(), object.size)
                })
                .try_collect(),
        )
    }

    fn remove(&self, name: &str) -> Result<()> {
        decent_store::if_present(self.wait(name, self.client.delete(&self.key(name)))).map(drop)
    }
}
