//! Gathering what a job starts from into its store: its inputs, and another job's Checkpoint.

use super::{
    cache::Cache,
    download, errands, outputs_of,
    warmth::{self, Piece},
    web::{self, Web},
};
use crate::{
    api::in_time,
    origin::{
        environment::{Kind, Objects, Values, missing, unreadable},
        reading,
        table::Tracked,
    },
    site::Site,
};
use decent_crds::Checkpoint;
use decent_link::blocking;
use decent_model::{
    Digest, Generation, Input, JobStatus, Name, Progress, Snapshot, Source, WORK_DIR,
};
use decent_protocol::{owner::Stall, wire::Chore};
use decent_store::{Assembly, ITEM, Store};
use kube::Api;
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

#[derive(Clone, Default)]
pub struct Files {
    pub inputs: Option<Snapshot>,
    pub checkpoint: Option<Generation>,
    pub pieces: Vec<Piece>,
}

/// One input, once it is in some store of this site.
enum Found {
    Bytes(Vec<u8>),
    /// A snapshot of one file or folder, in this store or else in the cache.
    Item(Digest),
    Fetched(Vec<download::File>),
    /// A Job's name, UID and status, and the part of its outputs that is wanted.
    Outputs(String, Name, Box<JobStatus>, PathBuf),
}

struct Gatherer {
    site: Arc<Site>,
    namespace: Name,
    uid: Name,
    name: String,
    cache: Cache,
}

pub fn read(site: &Arc<Site>, job: &mut Tracked) {
    let (namespace, uid, name) = (job.namespace.clone(), job.uid.clone(), job.name.clone());
    let gatherer =
        Gatherer { site: site.clone(), cache: Cache::of(site, &namespace), namespace, uid, name };
    let (spec, arriving) = (&job.wishes.spec, job.inbox.arriving.clone());
    let (inputs, from) =
        (spec.inputs.clone(), spec.checkpoint.as_ref().and_then(|it| it.from.clone()));
    let work = async move {
        let found = gatherer.find_all(inputs).await?;
        let site = gatherer.site.clone();
        let (_turn, _store) = (site.origin.readers.acquire().await, arriving.lock().await);
        let checkpoint = gatherer.checkpoint(from).await?;
        Ok(Files { checkpoint, ..blocking(move || gatherer.assemble(found)).await? })
    };
    reading::begin(site, job, (|job| &mut job.start, job.wishes.files_key), work);
}

impl Gatherer {
    fn store(&self) -> Store {
        self.site.origin.archive.shelf(&self.uid).store()
    }

    async fn find_all(&self, mut inputs: Vec<Input>) -> Result<Vec<(PathBuf, Found)>, Stall> {
        let origin = &self.site.origin;
        let is_slow = inputs.iter().any(|input| input.url.is_some() || input.data.is_some());
        let stagers = origin.stagers(&self.namespace);
        let _turn = if is_slow { &stagers } else { &origin.readers }.acquire().await;
        // Any failure means trying all again, so those that cost most come last.
        inputs.sort_by_key(|input| (input.data.is_some(), input.url.is_some()));
        let (mut objects, mut all) = (Objects::new(&self.site, &self.namespace), Vec::new());
        for input in inputs {
            let found = self.find(&input, &mut objects).await?;
            all.push((
                if input.path == WORK_DIR { PathBuf::new() } else { input.path.into() },
                found,
            ));
        }
        Ok(all)
    }

    async fn find(&self, input: &Input, objects: &mut Objects<'_>) -> Result<Found, Stall> {
        let (site, path) = (&*self.site, &input.path);
        match input.source().ok_or_else(|| unreadable(format!("{path} has no source")))? {
            Source::ConfigMap(key) => objects.one(Kind::ConfigMap, key).await.map(Found::Bytes),
            Source::Upload(digest) => {
                let stores = [self.store(), self.cache.store()];
                let is_here =
                    blocking(move || stores.iter().any(|store| store.holds(digest))).await;
                let message = format!(
                    "it waits for {path} to be uploaded, as `decent upload {}` does",
                    self.name
                );
                is_here
                    .then_some(Found::Item(digest))
                    .ok_or(Stall { reason: Stall::WAITING, message })
            }
            Source::Job(of) => {
                let parent = site
                    .origin
                    .table()
                    .find(&self.namespace, &of.name)
                    .map(|it| (it.uid.clone(), it.owner.recorded().clone()));
                let parent = parent.filter(|(_, status)| status.phase.is_final());
                let (uid, status) =
                    parent.ok_or_else(|| missing(format!("the Job {} has not ended", of.name)))?;
                Ok(Found::Outputs(
                    of.name.clone(),
                    uid,
                    status.into(),
                    of.path.clone().unwrap_or_default().into(),
                ))
            }
            Source::Data(data) => {
                let (subsystem, host) =
                    errands::keeper(site, &self.namespace, data).map_err(missing)?;
                let sent = errands::run(
                    site,
                    (&self.namespace, &self.uid),
                    &host,
                    Chore::Export(data.clone()),
                )
                .await;
                let sent = sent.map_err(|why| {
                    unreadable(format!("cannot read {path} from {subsystem}: {why}"))
                })?;
                site.origin.warmth.add(&self.namespace, &subsystem, [warmth::piece(sent)]);
                Ok(Found::Item(sent.manifest))
            }
            Source::Url(url) => {
                let secret = match &input.secret {
                    Some(name) => objects.all(Kind::Secret, name).await?.clone(),
                    None => Values::new(),
                };
                let sha256 = input.sha256.as_deref().map(str::to_lowercase);
                let fetch = async {
                    download::fetch(
                        &self.cache,
                        &Web::new(&site.settings.private_hosts)?,
                        (url, &secret),
                        sha256,
                    )
                    .await
                };
                let words = |error| {
                    format!("cannot fetch {}: {}", web::shown(url), web::without(&secret, &error))
                };
                fetch.await.map(Found::Fetched).map_err(|error| unreadable(words(error)))
            }
        }
    }

    fn assemble(&self, found: Vec<(PathBuf, Found)>) -> Result<Files, Stall> {
        if found.is_empty() {
            return Ok(Files::default());
        }
        let (store, mut pieces, mut small) = (self.store(), Vec::new(), BTreeMap::new());
        let mut assembly = Assembly::new(&store);
        for (to, found) in found {
            let added = self.add(&mut assembly, &to, &found, &mut pieces);
            if !added
                .map_err(|error| unreadable(format!("cannot stage {}: {error}", to.display())))?
                && let Found::Outputs(name, _, _, part) = &found
            {
                return Err(missing(format!(
                    "the outputs of the Job {name} have no {}",
                    part.display()
                )));
            }
            if let Found::Bytes(bytes) = found {
                small.insert(to, bytes);
            }
        }
        let finish = || {
            if !small.is_empty() {
                let manifest = store.manifest(store.snapshot_of(&small)?.manifest)?;
                assembly.graft("".as_ref(), (&store, &manifest), "".as_ref(), |_| true)?;
            }
            assembly.finish()
        };
        Ok(Files { inputs: Some(finish().map_err(unreadable)?), checkpoint: None, pieces })
    }

    /// False if the part of a Job's outputs that is wanted is not there.
    fn add(
        &self,
        assembly: &mut Assembly,
        to: &Path,
        found: &Found,
        pieces: &mut Vec<Piece>,
    ) -> decent_store::Result<bool> {
        let (store, cached) = (self.store(), self.cache.store());
        match found {
            Found::Bytes(_) => {}
            &Found::Item(digest) => {
                // The job keeps its own, for a rerun long after the cache has let go.
                if !store.holds(digest) {
                    self.cache.keep_snapshot(digest, &cached.manifest(digest)?)?;
                    store.copy_from(&cached, digest)?;
                }
                let manifest = store.manifest(digest)?;
                pieces.push((digest, manifest.bytes()));
                assembly.graft(to, (&store, &manifest), ITEM.as_ref(), |_| true)?;
            }
            Found::Fetched(files) => {
                for file in files {
                    pieces.push((file.key, file.note.bytes()));
                    assembly.file(
                        &to.join(&file.path).components().collect::<PathBuf>(),
                        &cached,
                        &file.note.parts,
                    )?;
                }
            }
            Found::Outputs(_, uid, status, part) => {
                let mut has_part = part == Path::new("");
                has_part.then(|| assembly.dir(to)).transpose()?;
                for (folder, source, outputs) in outputs_of(&self.site.origin.archive, uid, status)?
                {
                    let to =
                        if status.array.is_some() { to.join(folder).join(part) } else { to.into() };
                    pieces.push(warmth::piece(outputs));
                    has_part |= assembly.graft(
                        &to,
                        (&source, &source.manifest(outputs.manifest)?),
                        part,
                        |_| true,
                    )?;
                }
                return Ok(has_part);
            }
        }
        Ok(true)
    }

    async fn checkpoint(&self, from: Option<String>) -> Result<Option<Generation>, Stall> {
        let (Some(name), site, namespace) = (from, &self.site, &self.namespace) else {
            return Ok(None);
        };
        let found =
            in_time(Api::<Checkpoint>::namespaced(site.client.clone(), namespace).get_opt(&name))
                .await
                .map_err(unreadable)?;
        let status = found
            .ok_or_else(|| missing(format!("the namespace {namespace} has no Checkpoint {name}")))?
            .status
            .unwrap_or_default();
        let source = status.job_uid.and_then(|owner| site.origin.shelf_in(namespace, &owner, None));
        let (source, generation) = source
            .zip(status.generation)
            .ok_or_else(|| missing(format!("the Checkpoint {name} is not ready")))?;
        let (store, manifest) = (self.store(), generation.snapshot.manifest);
        blocking(move || store.copy_from(&source.store(), manifest)).await.map_err(unreadable)?;
        Ok(Some(Generation {
            number: 0,
            placement: 0,
            run: 0,
            progress: Progress::default(),
            request: None,
            ..generation
        }))
    }
}
