//! Doing what `srun` or `ssh` would have done, where the real one is missing or must not run.

use crate::{
    dmtcp::mpi::{Flavour, on_path},
    remote::Order,
};
use anyhow::{Context, Result};
use decent_syntax::srun::Step;
use std::{
    ffi::OsString,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Command, Stdio},
};

/// The options of `ssh` that take a value.
const SSH_VALUES: &str = "bcEeFIilmopS";

/// How the job's nodes are reached.
pub trait Venue: Sync {
    /// It has the names that the job knows.
    fn node_file(&self) -> PathBuf;
    fn sidecar(&self) -> PathBuf;
    /// The host that stands for one of those names now.
    fn host<'a>(&'a self, name: &'a str) -> Result<&'a str>;
    /// The launcher that starts so many tasks on each host. Without a flavour, the MPI is unknown.
    fn mpirun(&self, flavour: Option<Flavour>, hosts: &[(&str, u32)]) -> Result<Command>;
    /// Returns the command's exit code. Without `input`, it has none.
    fn run(&self, host: &str, order: &Order, input: Option<Stdio>) -> Result<i32>;
}

/// A task that could not be run or was lost is the program's trouble.
pub fn code_of(result: Result<i32>) -> i32 {
    result.inspect_err(|error| eprintln!("decent-ckpt: {error:#}")).unwrap_or(255)
}

pub fn become_program<T>(command: &mut Command) -> Result<T> {
    Err(command.exec()).with_context(|| format!("cannot run {:?}", command.get_program()))
}

pub fn command(words: &[OsString]) -> Result<Command> {
    let (program, arguments) = words.split_first().context("there is no program to run")?;
    let mut command = Command::new(program);
    command.args(arguments);
    Ok(command)
}

/// Adds up the counts of each name, in the order that they first come in.
fn merged<'a>(counts: impl Iterator<Item = (&'a str, u32)>) -> Vec<(&'a str, u32)> {
    let (mut all, mut places) = (Vec::new(), std::collections::HashMap::new());
    for (name, count) in counts {
        let at = *places.entry(name).or_insert(all.len());
        all.extend((at == all.len()).then_some((name, 0)));
        all[at].1 += count;
    }
    all
}

/// `flavour` is the MPI that the job has named, if any.
pub fn run(venue: &impl Venue, flavour: Option<Flavour>, step: Step) -> Result<i32> {
    let program = step.program.first().context("it names no program")?;
    if let Some(dir) = &step.dir {
        std::env::set_current_dir(dir).with_context(|| format!("cannot enter {dir}"))?;
    }
    // Tasks are laid out on the nodes that the job began with, wherever those are now.
    let listed = std::fs::read_to_string(venue.node_file())?;
    let mut slots = merged(listed.lines().map(|name| (name, 1)));
    if !step.hosts.is_empty() {
        let of = |name: &str| slots.iter().find(|slot| slot.0 == name).map_or(1, |slot| slot.1);
        slots = step.hosts.iter().map(|name| (&**name, of(name))).collect();
    }
    let tasks = step.lay_out(&slots.iter().map(|slot| slot.1).collect::<Vec<_>>());
    let hosts = slots.iter().zip(tasks).filter(|(_, tasks)| *tasks > 0);
    let hosts: Vec<(&str, u32)> =
        hosts.map(|(slot, tasks)| Ok((venue.host(slot.0)?, tasks))).collect::<Result<_>>()?;

    // A script or an interpreter may load MPI too.
    let known = || flavour.or_else(|| Flavour::of_program(program)).or_else(Flavour::usual);
    let flavour = (!step.without_mpi).then(known);
    let Some(flavour) =
        flavour.filter(|it| it.is_some() || on_path("mpirun".as_ref()).next().is_some())
    else {
        return tasks_on(venue, &hosts, &step.program);
    };
    let mut launcher = venue.mpirun(flavour, &merged(hosts.into_iter()))?;
    become_program(launcher.arg(venue.sidecar()).args(["rank", "--"]).args(&step.program))
}

/// Returns the highest exit code, as `srun` does. The first task has the input.
fn tasks_on(venue: &impl Venue, hosts: &[(&str, u32)], program: &[String]) -> Result<i32> {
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
            tasks.push((host, order, tasks.is_empty()));
        }
    }
    Ok(std::thread::scope(|scope| {
        let run = |(host, order, first): &(&str, Order, bool)| {
            code_of(venue.run(host, order, first.then(Stdio::inherit)))
        };
        let threads: Vec<_> = tasks.iter().map(|task| scope.spawn(move || run(task))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap_or(255)).max().unwrap_or(0)
    }))
}

/// `decent-ckpt rank`. The script asked for srun, and its programs may look for what that sets.
pub fn rank(words: &[OsString]) -> Result<()> {
    let given = |names: [&str; 2]| names.into_iter().find_map(std::env::var_os);
    let (me, listed) =
        (crate::host_name(), std::env::var_os("DECENT_NODEFILE").map(std::fs::read_to_string));
    let listed = listed.and_then(Result::ok).unwrap_or_default();
    let node = merged(listed.lines().map(|name| (name, 1)))
        .iter()
        .position(|it| crate::allocation::is_same_host(it.0, &me));
    let variables = [
        ("SLURM_PROCID", given(["OMPI_COMM_WORLD_RANK", "PMI_RANK"])),
        ("SLURM_NTASKS", given(["OMPI_COMM_WORLD_SIZE", "PMI_SIZE"])),
        ("SLURM_LOCALID", given(["OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID"])),
        ("SLURM_NODEID", node.map(|node| node.to_string().into())),
        ("SLURMD_NODENAME", Some(me.into())),
    ];
    become_program(
        command(words)?
            .envs(variables.into_iter().filter_map(|(name, value)| Some((name, value?)))),
    )
}

/// Reads the words of `ssh`: the host, what to run there, and whether that is to have no input.
pub fn shell_order(words: &[String]) -> Result<(&str, Order, bool)> {
    let (mut words, mut quiet) = (words.iter().peekable(), false);
    while let Some(option) = words.next_if(|word| word.starts_with('-')) {
        quiet |= option == "-n";
        if option.len() == 2 && SSH_VALUES.contains(&option[1..]) {
            words.next();
        }
    }
    let name = words.next().and_then(|host| host.rsplit('@').next()).context("it names no host")?;
    let line = words.map(String::as_str).collect::<Vec<_>>().join(" ");
    Ok((
        name,
        Order::here(["bash", "-c", if line.is_empty() { "exec bash" } else { &line }])?,
        quiet,
    ))
}
