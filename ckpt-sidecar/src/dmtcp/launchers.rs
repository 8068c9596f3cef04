//! What runs in the place of `srun`, `mpirun` and `ssh`. It does what they would have done, but under
//! DMTCP, or else ends the job and says why.

use super::{
    anchor::{Anchor, Layout},
    mpi::{Flavour, on_path},
    remote::{self, Order, Request},
    srun::Step,
};
use anyhow::{Context, Result, anyhow, bail};
use decent_model::Mpi;
use nix::sys::signal::Signal;
use std::{
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
};

/// The options of `mpirun` that name hosts, and those that name a file of them.
const HOST_OPTIONS: [&str; 3] = ["H", "host", "hosts"];
const FILE_OPTIONS: [&str; 3] = ["f", "hostfile", "machinefile"];
const CRASHES: [Signal; 4] = [Signal::SIGSEGV, Signal::SIGBUS, Signal::SIGILL, Signal::SIGABRT];
/// The options of `ssh` that take a value.
const SSH_VALUES: &str = "bcEeFIilmopS";

pub fn stand_in(program: &Path, words: &[String]) -> Result<()> {
    let (anchor, layout) = Layout::find()?;
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    let launcher = Launcher { anchor, layout };
    let result = match name.split('.').next().unwrap_or_default() {
        "srun" | "decent-mpirun" => Step::read(words)
            .map_err(|option| anyhow!("its option {option} is not supported"))
            .and_then(|step| launcher.step(step)),
        "mpirun" | "mpiexec" | "orterun" => launcher.mpirun(program, words),
        "decent-rsh" => launcher.shell(words, false),
        "ssh" | "rsh" | "pbs_tmrsh" => launcher.shell(words, true),
        _ => Err(anyhow!("it is not supported; use $DECENT_MPIRUN")),
    };
    match result {
        Ok(code) => std::process::exit(code),
        Err(error) => {
            // A script might not notice, and go on to succeed without its work.
            let message = format!("{name} cannot run under DMTCP: {error:#}");
            remote::file(&Request::Refusal(message.clone()))?;
            bail!(message)
        }
    }
}

struct Launcher {
    anchor: Anchor,
    layout: Layout,
}

/// A task that could not be run or was lost is the program's trouble, and no refusal.
fn code_of(result: Result<i32>) -> i32 {
    result.inspect_err(|error| eprintln!("decent-ckpt: {error:#}")).unwrap_or(255)
}

fn become_launcher(command: &mut Command) -> Result<i32> {
    Err(command.exec()).with_context(|| format!("cannot run {:?}", command.get_program()))
}

impl Launcher {
    fn host(&self, name: &str) -> Result<&str> {
        self.layout.host_for(name).with_context(|| format!("{name} is not one of the job's nodes"))
    }

    fn first_group_on(&self, host: &str) -> Result<usize> {
        let node = self
            .layout
            .nodes()
            .into_iter()
            .find(|node| node.1 == host || node.1.split('.').next() == Some(host));
        node.map(|node| node.0).with_context(|| format!("{host} is not one of the job's nodes"))
    }

    fn step(&self, step: Step) -> Result<i32> {
        let program = step.program.first().context("it names no program")?;
        if let Some(dir) = &step.dir {
            std::env::set_current_dir(dir).with_context(|| format!("cannot enter {dir}"))?;
        }
        // Tasks are laid out on the nodes that the job began with, wherever those are now.
        let (groups, listed) = (
            &self.layout.groups,
            std::fs::read_to_string(self.anchor.join(super::mpi::NODE_FILE))?,
        );
        let mut slots = std::collections::HashMap::<&str, u32>::new();
        listed.lines().for_each(|name| *slots.entry(name).or_default() += 1);
        let names: Vec<&String> = if step.hosts.is_empty() {
            groups.iter().map(|group| &group.name).collect()
        } else {
            step.hosts.iter().collect()
        };
        let tasks = step.lay_out(
            &names
                .iter()
                .map(|name| slots.get(name.as_str()).copied().unwrap_or(1))
                .collect::<Vec<_>>(),
        );
        let hosts = names
            .iter()
            .zip(tasks)
            .filter(|(_, tasks)| *tasks > 0)
            .map(|(name, tasks)| Ok((self.host(name)?, tasks)));
        let hosts: Vec<(&str, u32)> = hosts.collect::<Result<_>>()?;

        let flavour = match self.layout.mpi {
            _ if step.without_mpi => None,
            Some(Mpi::OpenMpi) => Some(Flavour::OpenMpi),
            Some(Mpi::Mpich) => Some(Flavour::Mpich),
            // A script or an interpreter may load MPI too.
            _ => Flavour::of_program(program).or_else(Flavour::usual),
        };
        let Some(flavour) = flavour else {
            if !step.without_mpi && on_path("mpirun".as_ref()).next().is_some() {
                bail!(
                    "this MPI is neither Open MPI 4 nor MPICH; try `mpi: MANA`, or `srun --mpi=none` for a program without MPI"
                );
            }
            return self.tasks(&hosts, &step.program);
        };
        let launcher = flavour
            .launcher()
            .with_context(|| format!("the mpirun of {flavour:?} is not on PATH"))?;
        let mut merged = Vec::<(&str, u32)>::new();
        for (host, tasks) in hosts {
            match merged.iter_mut().find(|known| known.0 == host) {
                Some(known) => known.1 += tasks,
                None => merged.push((host, tasks)),
            }
        }
        let mut command = flavour.command(&launcher, &self.anchor);
        become_launcher(
            command
                .args(flavour.placing(&merged))
                .arg(self.anchor.sidecar())
                .args(["rank", "--"])
                .args(&step.program),
        )
    }

    /// Returns the highest exit code, as `srun` does. The first task has the input.
    fn tasks(&self, hosts: &[(&str, u32)], program: &[String]) -> Result<i32> {
        let (order, total) = (Order::here(program)?, hosts.iter().map(|host| host.1).sum::<u32>());
        let mut tasks = Vec::new();
        for (node, &(host, count)) in hosts.iter().enumerate() {
            for local in 0..count as usize {
                let numbers = [
                    ("SLURM_PROCID", tasks.len()),
                    ("SLURM_LOCALID", local),
                    ("SLURM_NODEID", node),
                    ("SLURM_NTASKS", total as usize),
                ];
                let mut order = order.clone();
                order
                    .env
                    .extend(numbers.map(|(name, number)| (name.into(), number.to_string().into())));
                order.env.push(("SLURMD_NODENAME".into(), host.into()));
                tasks.push((self.first_group_on(host)?, order, tasks.is_empty()));
            }
        }
        Ok(std::thread::scope(|scope| {
            let run = |(group, order, first): &(usize, Order, bool)| {
                code_of(remote::run(&self.layout, *group, order, first.then(Stdio::inherit)))
            };
            let threads: Vec<_> = tasks.iter().map(|task| scope.spawn(move || run(task))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap_or(255)).max().unwrap_or(0)
        }))
    }

    /// The job's own `mpirun`, with the names of its first nodes changed to those of its present ones.
    fn mpirun(&self, program: &Path, words: &[String]) -> Result<i32> {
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
        become_launcher(flavour.command(&launcher, &self.anchor).args(words))
    }

    /// A job knows its nodes by their first names, and MPI by their present ones.
    fn shell(&self, words: &[String], is_jobs_own: bool) -> Result<i32> {
        let (mut words, mut quiet) = (words.iter().peekable(), !is_jobs_own);
        while let Some(option) = words.next_if(|word| word.starts_with('-')) {
            quiet |= option == "-n";
            if option.len() == 2 && SSH_VALUES.contains(&option[1..]) {
                words.next();
            }
        }
        let name =
            words.next().and_then(|host| host.rsplit('@').next()).context("it names no host")?;
        let group = self.first_group_on(if is_jobs_own { self.host(name)? } else { name })?;
        let line = words.map(String::as_str).collect::<Vec<_>>().join(" ");
        let order = Order::here(["bash", "-c", if line.is_empty() { "exec bash" } else { &line }])?;
        let code = code_of(remote::run(&self.layout, group, &order, (!quiet).then(Stdio::inherit)));
        // MPICH's launcher would wait for ever for a daemon that died before it had called back.
        if !is_jobs_own && CRASHES.iter().any(|&signal| code == 128 + signal as i32) {
            remote::file(&Request::Crash(format!("MPI's daemon on {name} crashed")))?;
        }
        Ok(code)
    }
}
