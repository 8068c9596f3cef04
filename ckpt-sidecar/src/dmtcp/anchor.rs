//! A small private directory with the same path on every node and in every attempt, so that restored
//! processes can find what has moved. It holds links, and a subdirectory for each group.

use super::tools::Tools;
use crate::{commit, scratch};
use anyhow::{Context, Result, bail, ensure};
use decent_model::{Mpi, Name};
use decent_store::{At, disk};
use serde::{Deserialize, Serialize};
use std::{
    fs::{self, File},
    net::Ipv4Addr,
    os::unix::fs::{MetadataExt, symlink},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

pub const LAYOUT_FILE: &str = "layout.json";
/// Begins the name of each link to a directory of raw images.
const SPACE: &str = "space.";
/// Longer than the attempt before takes to leave a node.
const CLAIM_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Anchor {
    name: Name,
    path: PathBuf,
}

/// How the job lies on its nodes in this attempt.
#[derive(Clone, Serialize, Deserialize)]
pub struct Layout {
    pub groups: Vec<Group>,
    pub mpi: Option<Mpi>,
    pub tools: Tools,
    pub work_dir: PathBuf,
    /// This node's address, and the port of its front.
    pub address: Ipv4Addr,
    pub port: u16,
    /// The attempt starts from a checkpoint.
    pub restarts: bool,
}

/// The processes that began on one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    /// That node's name, which is the one that the job knows.
    pub name: String,
    /// None, once they have gone over to another group.
    pub tasks: u32,
    /// The group that they have gone over to, or else its own number.
    pub with: usize,
    /// Where it is now.
    pub host: String,
}

impl Layout {
    /// For a process of the job.
    pub fn find() -> Result<(Anchor, Self)> {
        let run = commit::run_dir()?;
        let path = run.parent().context("the job has no anchor")?;
        let name = path.extension().and_then(|name| name.to_str()?.parse().ok());
        let anchor = Anchor::named(name.context("the job is not under DMTCP")?);
        let layout = disk::read_json(&anchor.join(LAYOUT_FILE))?
            .context("this node is not one of the job's")?;
        Ok((anchor, layout))
    }

    /// Each node in order, with the first group on it and the tasks of all.
    pub fn nodes(&self) -> Vec<(usize, &str, u32)> {
        let (mut nodes, mut places) = (Vec::new(), std::collections::HashMap::new());
        for (at, group) in self.groups.iter().enumerate().filter(|(_, group)| group.tasks > 0) {
            let place = *places.entry(&group.host).or_insert_with(|| {
                nodes.push((at, group.host.as_str(), 0));
                nodes.len() - 1
            });
            nodes[place].2 += group.tasks;
        }
        nodes
    }

    /// The node that a name stands for: where the group of that name is now, or else itself.
    pub fn host_for(&self, name: &str) -> Option<&str> {
        let short = |name: &str| name.split('.').next().unwrap_or(name).to_ascii_lowercase();
        let find = |of: fn(&Group) -> &String| {
            self.groups.iter().find(|group| short(of(group)) == short(name))
        };
        find(|group| &group.name)
            .or_else(|| find(|group| &group.host))
            .map(|group| group.host.as_str())
    }
}

impl Anchor {
    pub fn named(name: Name) -> Self {
        Self { path: Path::new(scratch::MEMORY).join(format!("decent.{name}")), name }
    }

    pub fn name(&self) -> &Name {
        &self.name
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path.join(name)
    }

    /// A link to the attempt's directory.
    pub fn run(&self) -> PathBuf {
        self.join("run")
    }

    pub fn sidecar(&self) -> PathBuf {
        self.join("bin/decent-ckpt")
    }

    pub fn group(&self, group: usize) -> PathBuf {
        self.join(format!("group{group}"))
    }

    /// A link to the directory that a group's images go to.
    pub fn images(&self, group: usize) -> PathBuf {
        self.group(group).join("images")
    }

    /// Takes the directory for this attempt, for as long as the file is open, and empties it: MPI
    /// crashes on shared memory that an earlier attempt has left.
    pub fn claim(&self) -> Result<File> {
        let began = Instant::now();
        while began.elapsed() < CLAIM_PATIENCE {
            disk::private_dir(&self.path)?;
            let (dir, listed) = (File::open(&self.path), fs::symlink_metadata(&self.path));
            if let (Ok(dir), Ok(listed)) = (dir, listed) {
                let private = listed.is_dir()
                    && listed.uid() == rustix::process::geteuid().as_raw()
                    && listed.mode() & 0o077 == 0;
                ensure!(private, "{} belongs to someone else", self.path.display());
                let is_same = || {
                    dir.metadata().is_ok_and(|held| {
                        self.path.metadata().is_ok_and(|now| now.ino() == held.ino())
                    })
                };
                if dir.try_lock().is_ok() && is_same() {
                    self.empty()?;
                    return Ok(dir);
                }
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        bail!(
            "another job that began from the same checkpoint is running on {}",
            crate::host_name()
        )
    }

    fn empty(&self) -> Result<()> {
        self.drop_images()?;
        for (_, path) in disk::list(&self.path)? {
            match path.is_dir() && !path.is_symlink() {
                true => disk::remove_tree(&path)?,
                false => disk::remove_file(&path)?,
            }
        }
        Ok(())
    }

    pub fn clear(&self) -> Result<()> {
        self.drop_images()?;
        Ok(disk::remove_tree(&self.path)?)
    }

    pub fn link(&self, name: impl AsRef<Path>, target: &Path) -> Result<()> {
        let path = self.join(name);
        disk::private_dir(path.parent().unwrap_or(&self.path))?;
        disk::remove_file(&path)?;
        Ok(symlink(target, &path).at(&path)?)
    }

    /// Makes a private directory in `space`, which goes when the images are dropped.
    pub fn new_space(&self, space: &Path) -> Result<PathBuf> {
        let name = format!("{:.16}", crate::secret()?);
        let dir = space.join(format!("decent-images.{name}"));
        self.link(format!("{SPACE}{name}"), &dir)?;
        disk::private_dir(&dir)?;
        Ok(dir)
    }

    pub fn drop_images(&self) -> Result<()> {
        for (_, link) in
            disk::list(&self.path)?.into_iter().filter(|(name, _)| name.starts_with(SPACE))
        {
            fs::read_link(&link).iter().try_for_each(|dir| disk::remove_tree(dir))?;
            disk::remove_file(&link)?;
        }
        Ok(())
    }
}
