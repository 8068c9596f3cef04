//! What runs in the place of `srun`, `mpirun` and `ssh`. It does what they would have done, but under
//! DMTCP, or else ends the job and says why.

use super::{
    anchor::{Anchor, Layout},
    mpi::{Flavour, on_path},
    requests::{self, Request},
};
use crate::{
    allocation::NODE_FILE,
    remote::Order,
    step::{self, Venue},
};
use anyhow::{Context, Result, anyhow, bail};
use decent_model::Mpi;
use decent_syntax::srun::Step;
use nix::sys::signal::Signal;
use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

/// The options of `mpirun` that name hosts, and those that name a file of them.
const HOST_OPTIONS: [&str; 3] = ["H", "host", "hosts"];
const FILE_OPTIONS: [&str; 3] = ["f", "hostfile", "machinefile"];
const CRASHES: [Signal; 4] = [Signal::SIGSEGV, Signal::SIGBUS, Signal::SIGILL, Signal::SIGABRT];

pub fn stand_in(program: &Path, words: &[String]) -> Result<()> {
    let (anchor, layout) = Layout::find()?;
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    let launcher = Launcher { anchor, layout };
    let result = match name.split('.').next().unwrap_or_default() {
        "srun" | "decent-mpirun" => Step::read(words)
            .map_err(|option| anyhow!("its option {option} is not supported"))
            .and_then(|step| launcher.step(step)),
        "mpirun" | "mpiexec" | "orterun" => launcher.own_mpirun(program, words),
        "decent-rsh" => launcher.shell(words, false),
        "ssh" | "rsh" | "pbs_tmrsh" => launcher.shell(words, true),
        _ => Err(anyhow!("it is not supported; use $DECENT_MPIRUN")),
    };
    match result {
        Ok(code) => std::process::exit(code),
        Err(error) => {
            // A script might not notice, and go on to succeed without its work.
            let message = format!("{name} cannot run under DMTCP: {error:#}");
            requests::file(&Request::Refusal(message.clone()))?;
            bail!(message)
        }
    }
}

struct Launcher {
    anchor: Anchor,
    layout: Layout,
}

impl Venue for Launcher {
    fn node_file(&self) -> PathBuf {
        self.anchor.join(NODE_FILE)
    }

    fn sidecar(&self) -> PathBuf {
        self.anchor.sidecar()
    }

    fn host<'a>(&'a self, name: &'a str) -> Result<&'a str> {
        self.layout.host_for(name).with_context(|| format!("{name} is not one of the job's nodes"))
    }

    fn mpirun(&self, flavour: Option<Flavour>, hosts: &[(&str, u32)]) -> Result<Command> {
        let flavour = flavour.context(
            "this MPI is neither Open MPI 4 nor MPICH; try `mpi: MANA`, or `srun --mpi=none` for a program without MPI",
        )?;
        let launcher = flavour
            .launcher()
            .with_context(|| format!("the mpirun of {flavour:?} is not on PATH"))?;
        let mut command = flavour.command(&launcher, &self.anchor);
        command.args(flavour.placing(hosts));
        Ok(command)
    }

    fn run(&self, host: &str, order: &Order, input: Option<Stdio>) -> Result<i32> {
        requests::run(&self.layout, self.first_group_on(host)?, order, input)
    }
}

impl Launcher {
    fn first_group_on(&self, host: &str) -> Result<usize> {
        let node = self
            .layout
            .nodes()
            .into_iter()
            .find(|node| node.1 == host || node.1.split('.').next() == Some(host));
        node.map(|node| node.0).with_context(|| format!("{host} is not one of the job's nodes"))
    }

    fn step(&self, step: Step) -> Result<i32> {
        let flavour = match self.layout.mpi {
            Some(Mpi::OpenMpi) => Some(Flavour::OpenMpi),
            Some(Mpi::Mpich) => Some(Flavour::Mpich),
            _ => None,
        };
        step::run(self, flavour, step)
    }

    /// The job's own `mpirun`, with the names of its first nodes changed to those of its present ones.
    fn own_mpirun(&self, program: &Path, words: &[String]) -> Result<i32> {
        let launcher = on_path(program.as_os_str()).next().context("it is not on PATH")?;
        let flavour = Flavour::of_launcher(&launcher)
            .context("it belongs to neither Open MPI 4 nor MPICH; try `mpi: MANA`")?;
        let rename = |text: &str| -> String {
            let is_end = |c: char| c.is_whitespace() || matches!(c, ',' | ':');
            let word = |word: &str| {
                let name = word.trim_end_matches(is_end);
                format!("{}{}", self.layout.host_for(name).unwrap_or(name), &word[name.len()..])
            };
            text.split_inclusive(is_end).map(word).collect()
        };
        let mut words = words.to_vec();
        for at in 1..words.len() {
            // What follows the program is its own. An option's value may look like a program, though.
            if !words[at - 1].starts_with('-')
                && (at == 1 || !words[at - 2].starts_with('-'))
                && on_path(words[at - 1].as_ref()).next().is_some()
            {
                break;
            }
            let option = words[at - 1].trim_start_matches('-');
            if words[at - 1].starts_with('-') && HOST_OPTIONS.contains(&option) {
                words[at] = rename(&words[at]);
            } else if words[at - 1].starts_with('-') && FILE_OPTIONS.contains(&option) {
                let listed = std::fs::read_to_string(&words[at])
                    .with_context(|| format!("cannot read {}", words[at]))?;
                let copy = self
                    .anchor
                    .join(format!("hosts.{:.16}", decent_model::Digest::of(listed.as_bytes())));
                decent_store::disk::write(
                    &copy,
                    rename(&listed).as_bytes(),
                    decent_store::disk::Outlives::Process,
                )?;
                words[at] = copy.to_string_lossy().into_owned();
            }
        }
        step::become_program(flavour.command(&launcher, &self.anchor).args(words))
    }

    /// A job knows its nodes by their first names, and MPI by their present ones.
    fn shell(&self, words: &[String], is_jobs_own: bool) -> Result<i32> {
        let (name, order, quiet) = step::shell_order(words)?;
        let group = self.first_group_on(if is_jobs_own { self.host(name)? } else { name })?;
        let input = (is_jobs_own && !quiet).then(Stdio::inherit);
        let code = step::code_of(requests::run(&self.layout, group, &order, input));
        // MPICH's launcher would wait for ever for a daemon that died before it had called back.
        if !is_jobs_own && CRASHES.iter().any(|&signal| code == 128 + signal as i32) {
            requests::file(&Request::Crash(format!("MPI's daemon on {name} crashed")))?;
        }
        Ok(code)
    }
}
