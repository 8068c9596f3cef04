//! The options of `sbatch`, from Slurm 22.05 to 25.11, and what becomes of each.

use super::request::{Per, Request, count, log_file, refuse};
use anyhow::{Context, Result, ensure};
use clap::{Arg, ArgAction, Command};
use decent_model::{PARTITION, PASSED, Passed, Restart};
use decent_syntax::units::{slurm_size, slurm_time};

/// With its letter, if it has one. `=` marks one that takes a value and `?` one that may.
const TRANSLATED: [(&str, &str); 34] = [
    ("job-name,J=", "The job's name"),
    ("nodes,N=", "Nodes. A range such as 2-4 makes a shape of each size"),
    ("ntasks,n=", "Tasks. A value that is not a number is the namespace"),
    ("ntasks-per-node=", "Tasks on each node"),
    ("tasks-per-node=", ""),
    ("cpus-per-task,c=", "CPUs for each task"),
    ("time,t=", "The time limit, such as 90, 1:30:00 or 2-12"),
    ("mem=", "Memory on each node, such as 6G"),
    ("mem-per-cpu=", "Memory for each CPU"),
    ("mem-per-gpu=", ""),
    ("gres=", "GPUs on each node, as gpu[:TYPE]:COUNT"),
    ("gpus,G=", "GPUs in all, as [TYPE:]COUNT"),
    ("gpus-per-node=", ""),
    ("gpus-per-task=", ""),
    ("cpus-per-gpu=", ""),
    ("ntasks-per-gpu=", ""),
    ("array,a=", "Indices, and how many may run at once, such as 0-999%50"),
    ("dependency,d=", "Jobs to wait for, such as afterok:NAME"),
    ("partition,p=", "Used where a cluster's profile offers one of that name"),
    ("output,o=", "json, yaml or name: how to print the Job. Otherwise a file for its output"),
    ("error,e=", "A file for its errors"),
    ("open-mode=", ""),
    ("export=", "Variables for the job, as NAME=VALUE or NAME"),
    ("chdir,D=", "A directory on the cluster to run in"),
    ("hold,H", "Create it suspended"),
    ("no-requeue", "Never start it again from the beginning"),
    ("requeue", ""),
    ("wait,W", "Return when the job has ended, with its exit code"),
    ("account,A=", "Used where a cluster's profile sets none"),
    ("qos,q=", "The same"),
    ("constraint,C=", "Features of the nodes. The job then goes only to Slurm"),
    ("exclusive?", "Share no node"),
    ("parsable", "Print only the Job's name"),
    ("ignore-pbs", ""),
];
/// Those that are passed on, but are not of the form `--NAME=VALUE`.
const IRREGULAR: &str = "nice? contiguous oversubscribe,s spread-job exclude,x= distribution,m= nodelist,w= licenses,L= begin,b=";
/// These change nothing that the job could tell.
const MOOT: &str = "quiet,Q verbose,v time-min= wait-all-nodes= kill-on-invalid-dep= get-user-env? profile= acctg-freq= \
    use-min-nodes delay-boot= priority= mcs-label= propagate? stepmgr";
const REFUSED: &str = "batch= bb= bbf= cluster-constraint= clusters,M= consolidate-segments container= container-id= context= \
    core-spec,S= deadline= export-file= extra= extra-node-info,B= gid= gpus-per-socket= input,i= mincpus= network= \
    no-kill,k? nodefile,F= oom-kill-step? overcommit,O power= reboot resv-ports? segment= signal= \
    spread-segments test-only thread-spec= tres-bind= tres-per-task= uid= wrap=";

fn arg(form: &'static str) -> Arg {
    let bare = form.trim_end_matches(['=', '?']);
    let (name, letter) =
        bare.split_once(',').map_or((bare, None), |(name, letter)| (name, letter.chars().next()));
    let arg = Arg::new(name).long(name).short(letter).action(ArgAction::Append).value_name("VALUE");
    match &form[bare.len()..] {
        "=" => arg.allow_negative_numbers(true),
        "?" => arg.num_args(0..=1).require_equals(true).default_missing_value(""),
        _ => arg.num_args(0).default_missing_value(""),
    }
}

/// Only the common ones are shown in the help.
pub fn args() -> Vec<Arg> {
    let mut all: Vec<Arg> =
        TRANSLATED.map(|(form, help)| arg(form).help(help).hide(help.is_empty())).into();
    all.extend(
        [IRREGULAR, MOOT, REFUSED]
            .iter()
            .flat_map(|list| list.split(' '))
            .map(|form| arg(form).hide(true)),
    );
    let passed = PASSED
        .iter()
        .filter(|it| it.words(decent_model::System::Slurm, "").eq([format!("--{}=", it.name)]));
    let more: Vec<_> = passed.filter(|it| all.iter().all(|arg| arg.get_id() != it.name)).collect();
    all.extend(more.into_iter().map(|it| arg(it.name).num_args(1).hide(true)));
    all
}

pub fn reader() -> Command {
    Command::new("sbatch")
        .no_binary_name(true)
        .disable_help_flag(true)
        .infer_long_args(true)
        .args(args())
        .mut_arg("clusters", |arg| arg.alias("cluster"))
        .mut_arg("chdir", |arg| arg.alias("workdir"))
}

/// `2`, `2-4`, `2-8:2` or `1,2,4`. A `k` is 1,024.
fn node_counts(text: &str) -> Result<Vec<u32>> {
    let mut plain = String::new();
    for part in text.split_inclusive([',', '-', ':']) {
        let number = part.trim_end_matches([',', '-', ':']);
        let (digits, times) =
            number.strip_suffix(['k', 'K']).map_or((number, 1), |digits| (digits, 1024));
        plain += &format!("{}{}", count(digits)?.saturating_mul(times), &part[number.len()..]);
    }
    Ok(decent_model::array::indices(&plain)
        .ok()
        .context("that is not a number of nodes, or a range")?
        .into_iter()
        .collect())
}

/// `[TYPE:]COUNT`, or a type alone.
fn gpus(request: &mut Request, name: &str, text: &str, per: Per) -> Result<()> {
    if text.contains(',') {
        return refuse(name, "a job has GPUs of one type");
    }
    let (kind, number) = match text.rsplit_once([':', '=']) {
        Some(both) => both,
        None if text.parse::<u32>().is_ok() => ("", text),
        None => (text, "1"),
    };
    request.gpus.insert(per, number.parse().ok().context("that is not a number of GPUs")?);
    if !kind.is_empty() {
        request.spec.resources.gpu_type = Some(kind.into());
    }
    Ok(())
}

fn generic(request: &mut Request, list: &str) -> Result<()> {
    request.gpus.remove(&Per::Node);
    for item in list.split(',').filter(|item| !item.eq_ignore_ascii_case("none")) {
        let item = item.trim_start_matches("gres/").trim_start_matches("gres:");
        match item.split_once([':', '=']).unwrap_or((item, "1")) {
            ("gpu", _) if request.gpus.contains_key(&Per::Node) => {
                refuse("gres", "a job has GPUs of one type")?
            }
            ("gpu", amount) => gpus(request, "gres", amount, Per::Node)?,
            (other, _) => request.refuse(other, "the only generic resource is gpu"),
        }
    }
    Ok(())
}

fn memory(request: &mut Request, text: &str, per: Per) -> Result<()> {
    let bytes =
        slurm_size(text).context("that is not a whole number with K, M, G or T after it")?;
    request.bytes = [(per, bytes)].into();
    request.batch.options.remove("all-memory");
    if bytes == 0 { request.pass("all-memory", "") } else { Ok(()) }
}

fn export(request: &mut Request, text: &str) -> Result<()> {
    for item in text.split(',').filter(|item| !item.is_empty()) {
        match &*item.to_ascii_uppercase() {
            "ALL" => request.export_all()?,
            "NONE" | "NIL" => {}
            _ => request.export(item)?,
        }
    }
    Ok(())
}

fn apply(request: &mut Request, name: &str, value: &str) -> Result<()> {
    let resources = &mut request.spec.resources;
    match name {
        "job-name" => request.batch.name = Some(value.into()),
        "nodes" => request.set_nodes(node_counts(value)?)?,
        "ntasks" => request.tasks = Some(count(value)?),
        "ntasks-per-node" | "tasks-per-node" => resources.tasks_per_node = Some(count(value)?),
        "cpus-per-task" => resources.cpus_per_task = Some(count(value)?),
        "cpus-per-gpu" => request.cpus_per_gpu = Some(count(value)?),
        "ntasks-per-gpu" => request.tasks_per_gpu = Some(count(value)?),
        "time" if ["-1", "infinite", "unlimited"].contains(&&*value.to_ascii_lowercase()) => {
            request.seconds = None
        }
        "time" => {
            let seconds =
                slurm_time(value).context("that is not a time such as 90, 1:30:00 or 2-12")?;
            request.seconds = Some(seconds).filter(|&seconds| seconds > 0);
        }
        "mem" => memory(request, value, Per::Node)?,
        "mem-per-cpu" => memory(request, value, Per::Cpu)?,
        "mem-per-gpu" => memory(request, value, Per::Gpu)?,
        "gres" => generic(request, value)?,
        "gpus" => gpus(request, name, value, Per::Job)?,
        "gpus-per-node" => gpus(request, name, value, Per::Node)?,
        "gpus-per-task" => gpus(request, name, value, Per::Task)?,
        "array" => request.set_array(value)?,
        "dependency" => request.depend(name, value)?,
        "output" => request.batch.output = log_file(value)?,
        "error" => request.batch.error = log_file(value)?,
        "open-mode" => {
            ensure!(value.starts_with(['a', 'A', 't', 'T']), "that is neither append nor truncate");
            request.batch.append = value.starts_with(['a', 'A']);
        }
        "export" => export(request, value)?,
        "chdir" => request.set_work_dir(name, value)?,
        "hold" => request.spec.suspend = true,
        "no-requeue" => request.spec.restart = Some(Restart::Never),
        "requeue" => request.spec.restart = None,
        "wait" => request.wait = true,
        "parsable" | "ignore-pbs" | "quiet" | "verbose" => {}
        "nice" if value.is_empty() => request.pass(name, "100")?,
        "exclusive" if !value.is_empty() => request
            .pass(name, "")
            .and(request.warn("the job shares its nodes with no other at all"))?,
        _ if MOOT.split(' ').any(|form| arg(form).get_id() == name) => {
            request.warn("it has no effect here")?
        }
        _ if name == PARTITION || Passed::named(name).is_some() => request.pass(name, value)?,
        "signal" => refuse(
            name,
            "a job is told to stop only by checkpoint.stopSignal, after which it is resumed",
        )?,
        "clusters" => refuse(name, "clusters are chosen with --cluster")?,
        "container" => {
            refuse(name, "an OCI bundle cannot be used; --image names an Apptainer image")?
        }
        _ => refuse(name, "that cannot be honoured on another cluster")?,
    }
    Ok(())
}

/// `place` is where it was written, such as `line 3: `.
pub fn take(request: &mut Request, place: &str, (name, value): (&str, &str)) -> Result<()> {
    let written = format!("{place}--{name}{}{value}", if value.is_empty() { "" } else { "=" });
    request.take(name, &written, |request| apply(request, name, value))
}
