//! Fetching a file from HTTPS, or a file or folder from S3, into a namespace's cache. What has arrived
//! is kept, and is used again for as long as the server says that the file is the same.

use super::{
    cache::{Cache, Note},
    web::Web,
};
use crate::origin::environment::Values;
use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest::{Context as Hasher, SHA256};
use decent_model::Digest;
use decent_store::{CHUNK, Part};
use futures::{Stream, StreamExt, TryStreamExt, stream::FuturesOrdered};
use http::{StatusCode, header};
use object_store::{GetOptions, GetRange, ObjectMeta, ObjectStore, ObjectStoreExt, aws::AmazonS3};
use std::path::PathBuf;

/// Chunks that are being stored at once, and files that are being fetched.
const WINDOW: usize = 4;
/// Progress is noted after this many chunks.
const STRIDE: usize = 64;

pub struct File {
    /// Below the folder that was asked for, or empty.
    pub path: PathBuf,
    /// The same for as long as the file is.
    pub key: Digest,
    pub note: Note,
}

impl Note {
    pub fn bytes(&self) -> u64 {
        self.parts.iter().map(|part| u64::from(part.1)).sum()
    }
}

async fn keep(cache: &Cache, key: Digest, note: &Note) -> Result<()> {
    let note = note.clone();
    Ok(cache.work(move |cache| cache.keep(key, &note)).await?)
}

/// Adds the rest of a file to its note.
async fn save<B: AsRef<[u8]>>(
    cache: &Cache,
    key: Digest,
    note: &mut Note,
    body: impl Stream<Item = Result<B>>,
) -> Result<()> {
    let (mut body, mut raw, mut storing) =
        (std::pin::pin!(body), Vec::new(), FuturesOrdered::new());
    let store = |raw: Vec<u8>| {
        let cache = cache.clone();
        tokio::spawn(async move {
            cache
                .work(move |it| Ok::<Part, _>((it.store().add_chunk(&raw)?, raw.len() as u32)))
                .await
        })
    };
    let mut end = None;
    while end.is_none() || !storing.is_empty() {
        if storing.len() >= WINDOW || end.is_some() {
            note.parts.extend(storing.next().await.transpose()?.transpose()?);
            if note.parts.len().is_multiple_of(STRIDE) {
                keep(cache, key, note).await?;
            }
            continue;
        }
        match body.try_next().await {
            Ok(Some(bytes)) => raw.extend_from_slice(bytes.as_ref()),
            other => end = Some(other.map(drop)),
        }
        while raw.len() >= CHUNK || !raw.is_empty() && matches!(end, Some(Ok(()))) {
            let rest = raw.split_off(CHUNK.min(raw.len()));
            storing.push_back(store(std::mem::replace(&mut raw, rest)));
        }
    }
    note.whole = matches!(end, Some(Ok(())));
    keep(cache, key, note).await?;
    end.unwrap_or(Ok(()))
}

fn key_of(wish: impl std::fmt::Debug) -> Digest {
    Digest::of(format!("{wish:?}").as_bytes())
}

async fn https(cache: &Cache, web: &Web, url: &str, secret: &Values) -> Result<File> {
    let validators = |response: &reqwest::Response| {
        [header::ETAG, header::LAST_MODIFIED].map(|name| response.headers().get(name).cloned())
    };
    let mut response = web.get(url, secret, 0).await?;
    ensure!(response.status() == StatusCode::OK, "the server answered {}", response.status());
    let version = validators(&response);
    let key = key_of((url, &version, response.content_length()));
    let mut note = cache.work(move |cache| cache.note(key)).await?;
    if version == [None, None] {
        note = Note::default();
    } else if !note.whole && note.bytes() > 0 {
        let rest = web.get(url, secret, note.bytes()).await.ok().filter(|rest| {
            let range = rest
                .headers()
                .get(header::CONTENT_RANGE)
                .map(|it| it.as_bytes())
                .unwrap_or_default();
            validators(rest) == version
                && range.starts_with(format!("bytes {}-", note.bytes()).as_bytes())
        });
        match rest {
            Some(rest) => response = rest,
            None => note = Note::default(),
        }
    }
    if !note.whole {
        save(
            cache,
            key,
            &mut note,
            response.bytes_stream().map_err(|error| error.without_url().into()),
        )
        .await?;
    }
    Ok(File { path: PathBuf::new(), key, note })
}

async fn object(
    cache: &Cache,
    bucket: &AmazonS3,
    path: PathBuf,
    object: ObjectMeta,
) -> Result<File> {
    let key = key_of((
        bucket.to_string(),
        &object.location,
        &object.e_tag,
        object.size,
        object.last_modified.timestamp(),
    ));
    let mut note = cache.work(move |cache| cache.note(key)).await?;
    if note.bytes() < object.size {
        let range = (note.bytes() > 0).then(|| GetRange::Offset(note.bytes()));
        let options = GetOptions { range, if_match: object.e_tag, ..GetOptions::default() };
        save(
            cache,
            key,
            &mut note,
            bucket.get_opts(&object.location, options).await?.into_stream().err_into(),
        )
        .await?;
    }
    Ok(File { path, key, note })
}

async fn s3(cache: &Cache, web: &Web, url: &str, secret: &Values) -> Result<Vec<File>> {
    let (bucket, key) = web.bucket(url, secret)?;
    if !url.ends_with('/') && key != Default::default() {
        let found =
            bucket.head(&key).await.context("a folder's URL must end in \"/\"; as a file")?;
        return Ok(vec![object(cache, &bucket, PathBuf::new(), found).await?]);
    }
    let listed: Vec<ObjectMeta> = bucket.list(Some(&key)).try_collect().await?;
    let below = |found: &ObjectMeta| {
        found
            .location
            .prefix_match(&key)
            .into_iter()
            .flatten()
            .map(|part| part.as_ref().to_owned())
            .collect::<PathBuf>()
    };
    let paths: Vec<PathBuf> = listed.iter().map(below).collect();
    // Consoles mark a folder by an empty object of its name.
    let folders: std::collections::HashSet<_> =
        paths.iter().flat_map(|path| path.ancestors().skip(1)).map(PathBuf::from).collect();
    let files = paths
        .into_iter()
        .zip(listed)
        .filter(|(path, found)| found.size > 0 || !folders.contains(path));
    let files: Vec<_> = files.map(|(path, found)| object(cache, &bucket, path, found)).collect();
    ensure!(!files.is_empty(), "there is nothing in it");
    futures::stream::iter(files).buffered(WINDOW).try_collect().await
}

pub async fn fetch(
    cache: &Cache,
    web: &Web,
    (url, secret): (&str, &Values),
    sha256: Option<String>,
) -> Result<Vec<File>> {
    // With its hash known, a file that is here needs no word from its server.
    let by_hash = sha256.as_ref().map(key_of);
    if let Some(key) = by_hash
        && let note @ Note { whole: true, .. } = cache.work(move |cache| cache.note(key)).await?
    {
        keep(cache, key, &note).await?;
        return Ok(vec![File { path: PathBuf::new(), key, note }]);
    }
    let mut files = match url.starts_with("s3://") {
        true => s3(cache, web, url, secret).await?,
        false => vec![https(cache, web, url, secret).await?],
    };
    for File { key, note, .. } in &mut files {
        if sha256.is_some() && note.sha256.is_none() {
            let parts = note.parts.clone();
            note.sha256 = Some(cache.work(move |cache| sha256_of(cache, &parts)).await?);
        }
        keep(cache, *key, note).await?;
        if let Some((wanted, by_hash)) = sha256.as_ref().zip(by_hash) {
            ensure!(
                note.sha256 == sha256,
                "its SHA-256 is {}, and not {wanted}",
                note.sha256.as_deref().unwrap_or_default()
            );
            *key = by_hash;
            keep(cache, by_hash, note).await?;
        }
    }
    Ok(files)
}

fn sha256_of(cache: &Cache, parts: &[Part]) -> decent_store::Result<String> {
    let (mut hasher, store) = (Hasher::new(&SHA256), cache.store());
    parts.iter().try_for_each(|part| store.chunk(part.0).map(|raw| hasher.update(&raw)))?;
    Ok(hasher.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}
