//! One node's share of the work. The chores run on threads of their own, apart from the lease.

use super::{
    anchor::{Anchor, LAYOUT_FILE, Layout},
    front::{self, Way},
    inspect, mpi,
    platform::platform,
    tools::{self, PLUGIN},
};
use crate::{
    attempt::Failure,
    launch, lock,
    processes::Family,
    saver,
    scratch::{self, Scratch},
    talk::NodeId,
};
use anyhow::{Context, Result, bail, ensure};
use decent_model::{Digest, Ending, Mpi, Platform};
use decent_store::{
    At, Clash, Manifest, Restorer, Store,
    disk::{self, Outlives},
    image,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::{Mutex, OnceLock},
    time::{Duration, Instant},
};

/// A [`Briefing`], in the attempt's directory.
pub const BRIEFING_FILE: &str = "briefing.json";
/// In the attempt's directory: the images that MANA restarts from.
pub const SHARED_IMAGES: &str = "images";
/// The plugin holds the job after its images are written, for as long as the anchor has this file.
const HOLD: &str = "hold";
/// The plugin makes this if a process was caught as MPI started.
const UNREADY: &str = "unready";

/// Each comment names the answer.
#[derive(Serialize, Deserialize)]
pub enum Chore {
    /// The node's name and [`Platform`].
    Introduce,
    /// Fill the anchor, and restore the images of the groups that are to run here.
    Settle,
    /// Start those groups, but not the first, which is the sidecar's to start.
    Restart,
    /// Start a task for this request, if the group is here.
    Launch(usize, PathBuf),
    /// Fail if a process is not under DMTCP.
    Inspect,
    /// The same, and find room for images.
    Prepare,
    /// [`Progress`], as soon as the images here are whole, or else after a while.
    Watch,
    /// [`inspect::Open`], while the job is held.
    ListFiles,
    Release,
    /// Store the images. Each group's number and manifest.
    Absorb,
    /// Let the job go, and drop the images.
    Discard,
}

/// What the sidecar tells all nodes. It holds the gate's secret.
#[derive(Serialize, Deserialize)]
pub struct Briefing {
    /// Without a node's own address and port.
    pub layout: Layout,
    /// The node of each group.
    pub nodes: Vec<NodeId>,
    pub way: Way,
    pub scratch: Scratch,
    pub quota: Option<u64>,
    /// Each attempt's directories, with the links that stand for them.
    pub moved: Vec<(PathBuf, PathBuf)>,
    /// The manifests to restore, each with its group.
    pub images: Vec<(usize, Digest)>,
    /// Files that the processes have open, and that no checkpoint holds.
    pub outside: BTreeMap<usize, BTreeSet<PathBuf>>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Progress {
    pub whole: u32,
    pub partial: u32,
    pub bytes: u64,
    /// The processes on all nodes, as an image has it.
    pub peers: u32,
    pub unready: bool,
}

pub struct Host {
    id: NodeId,
    dir: PathBuf,
    pub anchor: Anchor,
    briefing: OnceLock<Briefing>,
    /// Each group's last checkpoint.
    last: Mutex<BTreeMap<usize, Manifest>>,
}

impl Host {
    pub fn new(id: NodeId, dir: &Path, anchor: Anchor) -> Self {
        Self { id, dir: dir.to_owned(), anchor, briefing: OnceLock::new(), last: Mutex::default() }
    }

    fn briefing(&self) -> Result<&Briefing> {
        self.briefing.get().context("the node has not been settled")
    }

    fn family(&self) -> Family {
        Family::new(&self.dir, Some(&self.anchor))
    }

    /// The groups that are here, each with the number of its directory. MANA's ranks may be restored
    /// on any node, so they all use the same.
    fn groups(&self) -> Result<Vec<(usize, usize)>> {
        let Briefing { nodes, layout, .. } = self.briefing()?;
        let here = (0..nodes.len())
            .filter(|&group| nodes[group] == self.id && layout.groups[group].tasks > 0);
        Ok(here
            .map(|group| (group, if layout.mpi == Some(Mpi::Mana) { 0 } else { group }))
            .collect())
    }

    fn store(&self) -> Result<Store> {
        Ok(saver::store(&self.dir, self.briefing()?.quota))
    }

    pub fn perform(&self, chore: Chore) -> Result<Value> {
        Ok(match chore {
            Chore::Introduce => json!((crate::host_name(), platform("")?) as (String, Platform)),
            Chore::Settle => json!(self.settle()?),
            Chore::Restart => json!(self.restart()?),
            Chore::Launch(group, request) => json!(self.launch(group, request)?),
            Chore::Inspect => json!(self.inspect()?),
            Chore::Prepare => json!(self.prepare()?),
            Chore::Watch => json!(self.watch()?),
            Chore::ListFiles => {
                let own = [&*self.dir, self.anchor.path()];
                serde_json::to_value(inspect::open_files(
                    &mut self.family(),
                    &self.briefing()?.layout.work_dir,
                    &own,
                ))?
            }
            Chore::Release => json!(disk::remove_file(&self.anchor.join(HOLD))?),
            Chore::Absorb => {
                let absorbed = self.absorb();
                self.anchor.drop_images()?;
                json!(absorbed?)
            }
            Chore::Discard => {
                disk::remove_file(&self.anchor.join(HOLD))?;
                json!(self.anchor.drop_images()?)
            }
        })
    }

    fn settle(&self) -> Result<()> {
        let mut briefing: Briefing =
            disk::read_json(&self.dir.join(BRIEFING_FILE))?.context("the node has no briefing")?;
        if briefing.nodes[0] != self.id
            && let Way::Gate(gate, _) = &briefing.way
        {
            briefing.layout.address = front::address_towards(&gate.ip().to_string())?;
            briefing.layout.port = front::open_door(briefing.way.clone())?;
        }
        let (briefing, anchor) = (self.briefing.get_or_init(|| briefing), &self.anchor);
        let (layout, me) = (&briefing.layout, std::env::current_exe()?);
        let plugin = me.with_file_name(PLUGIN);
        ensure!(
            plugin.is_file(),
            Failure(Ending::Unfit, format!("{} is missing", plugin.display()))
        );
        anchor.link("run", &self.dir)?;
        anchor.link("work", &layout.work_dir.canonicalize().at(&layout.work_dir)?)?;
        anchor.link(PLUGIN, &plugin)?;

        // MANA's launcher runs outside the checkpoint, and is the cluster's own.
        let srun = (layout.mpi != Some(Mpi::Mana)).then_some("bin/srun");
        ["bin/decent-ckpt", "bin/decent-mpirun", "bin/decent-rsh"]
            .into_iter()
            .chain(srun)
            .try_for_each(|name| anchor.link(name, &me))?;

        let ended = |path: &PathBuf| [path.as_os_str().as_bytes(), b"\0"].concat();
        let moved: Vec<u8> = briefing
            .moved
            .iter()
            .flat_map(|(old, new)| [ended(old), ended(new)].concat())
            .collect();
        let write =
            |name: &str, bytes: &[u8]| disk::write(&anchor.join(name), bytes, Outlives::Process);
        write("moved", &moved)?;
        write("address", &layout.address.octets())?;
        write(LAYOUT_FILE, &serde_json::to_vec(layout)?)?;
        mpi::host_files(layout).iter().try_for_each(|(name, text)| write(name, text.as_bytes()))?;
        if layout.mpi == Some(Mpi::Mana) {
            write("mana", b"")?;
        }
        for (group, number) in self.groups()? {
            disk::private_dir(&anchor.group(number))?;
            // DMTCP would fill a missing one with zeros.
            if let Some(path) =
                briefing.outside.get(&group).into_iter().flatten().find(|path| !path.exists())
            {
                let why = format!(
                    "the job has {} open, outside its work directory, and {} has no such file",
                    path.display(),
                    crate::host_name()
                );
                bail!(Failure(Ending::Unfit, why));
            }
        }
        self.restore_images()
    }

    fn restore_images(&self) -> Result<()> {
        let (briefing, store, groups) = (self.briefing()?, self.store()?, self.groups()?);
        let ours =
            briefing.images.iter().filter(|(group, _)| groups.iter().any(|here| here.0 == *group));
        let manifests = ours.map(|&(group, digest)| Ok((group, store.manifest(digest)?)));
        let manifests: Vec<(usize, Manifest)> =
            manifests.collect::<Result<_, _>>().map_err(Failure::restoring)?;
        // Only the launcher knows where each of MANA's ranks will be.
        let shared = (briefing.layout.mpi == Some(Mpi::Mana)).then(|| self.dir.join(SHARED_IMAGES));
        if let Some(shared) = &shared {
            disk::private_dir(shared)?;
            self.anchor.link(self.anchor.images(0), shared)?;
        }
        let (bytes, mut space) =
            (manifests.iter().map(|(_, manifest)| manifest.bytes()).sum(), None);
        for (group, manifest) in manifests {
            let dir = match (&shared, &space) {
                (Some(shared), _) => shared.clone(),
                (None, Some(space)) => self.aim(group, PathBuf::as_path(space))?,
                (None, None) => {
                    self.aim(group, space.insert(briefing.scratch.space_for(bytes)?))?
                }
            };
            let mut restorer = Restorer::new(&manifest, |chunk| store.stored_chunk(chunk));
            restorer.only(|path| path != Path::new(image::INDEX));
            restorer.restore(&dir, Clash::Replace).map_err(Failure::restoring)?;
            lock(&self.last).insert(group, manifest);
        }
        Ok(())
    }

    /// Gives a group an empty directory for its images.
    fn aim(&self, number: usize, space: &Path) -> Result<PathBuf> {
        let dir = self.anchor.new_space(space)?;
        self.anchor.link(self.anchor.images(number), &dir).map(|()| dir)
    }

    fn start(&self, group: usize, words: Vec<OsString>) -> Result<()> {
        let layout = &self.briefing()?.layout;
        let mut command = layout.tools.command(&words[0]);
        tools::settle_environment(&mut command, &self.anchor, group);
        let mut child =
            launch::logged(command.args(&words[1..]), &self.dir, &layout.work_dir)?.spawn()?;
        std::thread::spawn(move || child.wait());
        Ok(())
    }

    fn restart(&self) -> Result<()> {
        for (group, _) in self.groups()?.into_iter().filter(|&(_, number)| number > 0) {
            if let Some(words) = tools::restart(&self.anchor, &self.briefing()?.layout, group)? {
                self.start(group, words)?;
            }
        }
        Ok(())
    }

    fn launch(&self, group: usize, request: PathBuf) -> Result<()> {
        if !self.groups()?.contains(&(group, group)) {
            return Ok(());
        }
        let task = vec![self.anchor.sidecar().into(), "task".into(), request.into()];
        let layout = &self.briefing()?.layout;
        let launch = vec![layout.tools.program("dmtcp_launch").into()];
        self.start(group, [launch, tools::launch_options(&self.anchor, layout), task].concat())
    }

    fn inspect(&self) -> Result<()> {
        // MANA's launcher is meant to be outside.
        if self.briefing()?.layout.mpi != Some(Mpi::Mana)
            && let Some(name) = inspect::unprotected(&mut self.family())
        {
            bail!(
                "{name} on {} is not under DMTCP, which cannot save a static or setuid program",
                crate::host_name()
            );
        }
        Ok(())
    }

    /// DMTCP kills a job whose images cannot be written.
    fn prepare(&self) -> Result<()> {
        self.anchor.drop_images()?;
        let bytes = inspect::image_bytes(&mut self.family());
        let space = self.briefing()?.scratch.space_for(bytes)?;
        scratch::warm(&space, bytes);
        self.groups()?
            .into_iter()
            .try_for_each(|(_, number)| self.aim(number, &space).map(drop))?;
        disk::remove_file(&self.anchor.join(UNREADY))?;
        // Last, since a static program that starts between this and the checkpoint will hang it.
        self.inspect()?;
        Ok(disk::write(&self.anchor.join(HOLD), b"", Outlives::Process)?)
    }

    fn progress(&self) -> Result<Progress> {
        let mut progress =
            Progress { unready: self.anchor.join(UNREADY).exists(), ..Progress::default() };
        let mut dirs: Vec<PathBuf> =
            self.groups()?.iter().map(|&(_, number)| self.anchor.images(number)).collect();
        while let Some(dir) = dirs.pop() {
            for (name, path) in disk::list(&dir)? {
                progress.bytes += path.metadata().map_or(0, |file| file.len());
                if name.starts_with("ckpt_rank_") {
                    dirs.push(path);
                } else if image::is_image(&path) {
                    (progress.whole, progress.peers) = (progress.whole + 1, image::peers(&path)?);
                } else if name.ends_with(".dmtcp.temp") {
                    progress.partial += 1;
                }
            }
        }
        Ok(progress)
    }

    /// No image has its final name until all are written, on every node.
    fn watch(&self) -> Result<Progress> {
        let (began, is_empty) = (Instant::now(), self.family().scan().is_empty());
        loop {
            let progress = self.progress()?;
            if progress.whole > 0 && progress.partial == 0
                || is_empty
                || began.elapsed() > Duration::from_millis(500)
            {
                return Ok(progress);
            }
            std::thread::sleep(Duration::from_millis(4));
        }
    }

    fn absorb(&self) -> Result<Vec<(usize, Digest)>> {
        let (store, mut last) = (self.store()?, lock(&self.last));
        let absorb = |(group, number)| {
            let link = self.anchor.images(number);
            let manifest = store.absorb(&link.canonicalize().at(&link)?, last.get(&group))?;
            let digest = store.add_manifest(&manifest)?;
            last.insert(group, manifest);
            Ok((group, digest))
        };
        self.groups()?.into_iter().map(absorb).collect()
    }
}
