//! The options of TORQUE's and OpenPBS's `qsub`, and what becomes of each.

use super::request::{Per, Request, count, log_file, refuse};
use anyhow::{Context, Result, ensure};
use clap::{Arg, ArgAction, Command};
use decent_model::{PARTITION, Restart, Shape, Span};
use decent_syntax::units::{pbs_size, pbs_time};

const WITH_VALUE: &str = "aAbcCdDeFjJkKlLmMNopPqrRStTuvwW";
const WITHOUT: &str = "fhInVxXz";

pub fn reader() -> Command {
    let arg = |list: &'static str, at: usize| {
        Arg::new(&list[at..=at]).short(char::from(list.as_bytes()[at])).action(ArgAction::Append)
    };
    let valued = (0..WITH_VALUE.len())
        .map(|at| arg(WITH_VALUE, at).allow_hyphen_values(true).value_name("VALUE"));
    let bare = (0..WITHOUT.len()).map(|at| arg(WITHOUT, at).num_args(0).default_missing_value(""));
    Command::new("qsub").no_binary_name(true).disable_help_flag(true).args(valued.chain(bare))
}

/// What only the whole of a script's directives decides.
#[derive(Default)]
pub struct Streams {
    join: String,
}

fn size(text: &str) -> Result<u64> {
    pbs_size(text).context("that is not a size such as 4gb")
}

fn gpus(text: &str) -> Result<u32> {
    text.parse().ok().context("that is not a number of GPUs")
}

/// Of `a+b`, the sum of the counts and what each asks for. The parts must be alike.
fn chunks<'a>(name: &str, text: &'a str) -> Result<(u32, Vec<&'a str>)> {
    let (mut total, mut first) = (0_u32, None);
    for chunk in text.split('+') {
        let mut parts: Vec<&str> = chunk.split(':').collect();
        let number =
            parts[0].bytes().all(|byte| byte.is_ascii_digit()).then(|| count(parts.remove(0)));
        total = total.saturating_add(number.unwrap_or(Ok(1))?);
        parts.sort_unstable();
        if *first.get_or_insert(parts.clone()) != parts {
            return refuse(name, "all of a job's nodes are alike");
        }
    }
    Ok((total, first.unwrap_or_default()))
}

/// TORQUE's `2:ppn=8:gpus=1:PROPERTY`.
fn nodes(request: &mut Request, text: &str) -> Result<()> {
    let is_named = |chunk: &str| !chunk.starts_with(|c: char| c.is_ascii_digit());
    if text.split('+').any(is_named) {
        request
            .refuse("hosts", "nodes are asked for by number, since their names are one cluster's");
    }
    let counted = |chunk: &str| {
        if is_named(chunk) {
            format!("1{}", &chunk[chunk.find(':').unwrap_or(chunk.len())..])
        } else {
            chunk.into()
        }
    };
    let text = text.split('+').map(counted).collect::<Vec<_>>().join("+");
    ensure!(!text.contains("walltime="), "a comma, and not a colon, goes before walltime");
    let (nodes, parts) = chunks("nodes", &text)?;
    let mut features = Vec::new();
    for part in parts {
        match part.split_once('=') {
            Some(("ppn", tasks)) => request.spec.resources.tasks_per_node = Some(count(tasks)?),
            Some(("gpus", count)) => drop(request.gpus.insert(Per::Node, gpus(count)?)),
            Some((name, _)) => request.refuse(name, "nodes have only ppn, gpus and properties"),
            None if ["default", "shared", "exclusive_process", "exclusive_thread"]
                .contains(&part) =>
            {
                request.warn(format!("the GPU mode {part} has no effect here"))?;
            }
            None if request.ignored.contains(part) => {
                request.warn(format!("{part} is ignored, as asked"))?
            }
            None => features.push(part),
        }
    }
    if !features.is_empty() {
        request.pass("feature", &features.join(":"))?;
    }
    request.set_nodes(vec![nodes])
}

/// OpenPBS's `2:ncpus=8:mpiprocs=4:mem=4gb`. Each chunk is a node, unless it is a single CPU.
fn select(request: &mut Request, text: &str) -> Result<()> {
    let (chunks, parts) = chunks("select", text)?;
    let (mut cpus, mut tasks, mut bytes, mut threads) = (1, 1, 0, None);
    for part in parts {
        let (name, value) = part.split_once('=').with_context(|| format!("{part} has no value"))?;
        match name {
            "ncpus" => cpus = count(value)?,
            "mpiprocs" if value != "0" => tasks = count(value)?,
            "mpiprocs" => {}
            "mem" => bytes = size(value)?,
            "ngpus" => drop(request.gpus.insert(Per::Node, gpus(value)?)),
            "ompthreads" => threads = Some(count(value)?),
            "gpu_type" | "gpu_model" => request.spec.resources.gpu_type = Some(value.into()),
            _ => request.refuse(name, "that resource is one cluster's own"),
        }
    }
    let each = (cpus / tasks).max(1);
    request.set_variable("OMP_NUM_THREADS", &threads.unwrap_or(each).to_string())?;
    if (cpus, tasks) == (1, 1) && chunks > 1 && request.gpus.is_empty() {
        (request.tasks, _) = (Some(chunks), request.bytes.insert(Per::Cpu, bytes));
        return request.set_nodes(Vec::new());
    }
    if each * tasks != cpus {
        request
            .warn(format!("{cpus} CPUs do not divide among {tasks} tasks, so each gets {each}"))?;
    }
    request.bytes.insert(Per::Node, bytes);
    let resources = &mut request.spec.resources;
    (resources.tasks_per_node, resources.cpus_per_task) = (Some(tasks), Some(each));
    request.set_nodes(vec![chunks])
}

fn place(request: &mut Request, text: &str) -> Result<()> {
    text.split(':').try_for_each(|word| match (word, request.tasks, request.nodes.first()) {
        ("excl" | "exclhost", ..) => request.pass("exclusive", ""),
        ("scatter" | "vscatter", Some(tasks), _) => request.set_nodes(vec![tasks]),
        ("pack", Some(_), _) => request.set_nodes(vec![1]),
        ("pack", None, Some(2..)) => refuse("place", "each chunk has a node of its own"),
        ("scatter" | "vscatter" | "pack" | "free" | "shared", ..) => Ok(()),
        _ => refuse("place", "only scatter, free, pack, shared and excl are understood"),
    })
}

/// `NODES@TIME[@WEIGHT]`, and more after colons. A time may have colons of its own.
fn shapes(request: &mut Request, text: &str) -> Result<()> {
    if !text.contains('@') {
        let counts = decent_model::array::indices(&text.replace(':', ","))
            .ok()
            .context("that is not a list of sizes")?;
        return request.set_nodes(counts.into_iter().collect());
    }
    let mut items = Vec::<String>::new();
    for part in text.split(':') {
        match items.last_mut() {
            Some(last) if last.matches('@').count() == 1 && !starts_shape(last, part) => {
                *last += &format!(":{part}")
            }
            _ => items.push(part.into()),
        }
    }
    let shape = |item: &String| {
        let mut fields = item.splitn(3, '@');
        let (nodes, time) =
            (count(fields.next().unwrap_or_default())?, fields.next().and_then(pbs_time));
        let time = time
            .filter(|time| (1..3_000_000_000).contains(time))
            .with_context(|| format!("{item} is not NODES@TIME[@WEIGHT]"))?;
        Ok(Shape {
            nodes: Some(nodes),
            tasks: None,
            walltime: Span::secs(time),
            weight: fields.next().map(count).transpose()?,
        })
    };
    request.spec.shapes = items.iter().map(shape).collect::<Result<_>>()?;
    Ok(())
}

/// After `2@1:00`, the part `00@3` ends a time of three fields, and after `2@600` the part `4@300`
/// begins another shape.
fn starts_shape(last: &str, part: &str) -> bool {
    part.contains('@') && last.matches(':').count() != 1
}

fn resource(request: &mut Request, name: &str, value: &str) -> Result<()> {
    match name {
        "walltime" => {
            request.seconds = Some(pbs_time(value).context("that is not a time such as 1:30:00")?)
                .filter(|&it| it > 0)
        }
        "nodes" => nodes(request, value)?,
        "select" => select(request, value)?,
        "place" => place(request, value)?,
        "trl" => shapes(request, value)?,
        "procs" | "mppwidth" => request.tasks = Some(count(value)?),
        "ppn" | "mppnppn" | "tpn" => request.spec.resources.tasks_per_node = Some(count(value)?),
        "ncpus" => request.cpus = Some(count(value)?),
        "ngpus" | "gpus" => drop(request.gpus.insert(Per::Job, gpus(value)?)),
        "mem" => drop(request.bytes.insert(Per::Job, size(value)?)),
        "pmem" => drop(request.bytes.insert(Per::Task, size(value)?)),
        "naccesspolicy" if ["singlejob", "singleuser"].contains(&&*value.to_ascii_lowercase()) => {
            request.pass("exclusive", "")?
        }
        "naccesspolicy" if value.eq_ignore_ascii_case("shared") => {}
        "qos" | "vmem" | "pvmem" | "cput" | "file" | "advres" | "feature" => {
            request.pass(name, value)?
        }
        _ => refuse(name, "that resource is one cluster's own")?,
    }
    Ok(())
}

fn attribute(request: &mut Request, name: &str, value: &str) -> Result<()> {
    match name {
        "depend" => request.depend(name, value),
        "group_list" => request.pass("group", value),
        "block" => {
            request.wait = value.eq_ignore_ascii_case("true");
            Ok(())
        }
        "max_run_subjobs" => {
            request.spec.array.as_mut().context("the job is not an array")?.max_running =
                Some(count(value)?);
            Ok(())
        }
        "stagein" | "stageout" => refuse(name, "files are staged with --input and --publish"),
        _ => refuse(name, "that cannot be honoured on another cluster"),
    }
}

/// `NAME=VALUE,…`. In the value of `depend`, a comma may come before another kind.
fn items(text: &str) -> Vec<(&str, String)> {
    let mut all = Vec::<(&str, String)>::new();
    for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
        match (item.split_once('='), all.last_mut()) {
            (None, Some(("depend", value))) => *value += &format!(",{item}"),
            (found, _) => {
                all.push(found.map_or((item, String::new()), |(name, value)| (name, value.into())))
            }
        }
    }
    all
}

/// A comma in quotes is part of a value.
fn variables(list: &str) -> Vec<String> {
    let (mut all, mut quote) = (vec![String::new()], None);
    for letter in list.chars() {
        match (letter, quote) {
            (',', None) => all.push(String::new()),
            ('"' | '\'', None) => quote = Some(letter),
            _ if quote == Some(letter) => quote = None,
            _ => all.last_mut().into_iter().for_each(|item| item.push(letter)),
        }
    }
    all.iter().map(|item| item.trim().to_owned()).filter(|item| !item.is_empty()).collect()
}

/// A path as PBS takes it, in sbatch's notation. `letter` is `o` or `e`.
fn stream_file(path: &str, letter: &str) -> Result<Option<String>> {
    let path =
        path.split_once(':').filter(|(host, _)| !host.contains('/')).map_or(path, |(_, path)| path);
    let mut path = path.replace('%', "%%").replace("^array_index^", "%a");
    let known = [
        ("JOBID", "%j"),
        ("JOBNAME", "%x"),
        ("ARRAYID", "%a"),
        ("ARRAY_INDEX", "%a"),
        ("O_WORKDIR", "."),
    ];
    for (name, code) in known {
        path =
            path.replace(&format!("${{PBS_{name}}}"), code).replace(&format!("$PBS_{name}"), code);
    }
    if path.ends_with('/') || path == "." {
        path += &format!("/%x.{letter}%j");
    }
    log_file(&path)
}

fn apply(request: &mut Request, streams: &mut Streams, letter: &str, value: &str) -> Result<()> {
    let passed = [
        ("A", "account"),
        ("P", "project"),
        ("M", "mail-user"),
        ("m", "mail-events"),
        ("p", "priority"),
        ("a", "after"),
    ];
    match letter {
        "N" => request.batch.name = Some(value.into()),
        "q" => request.pass(PARTITION, value.split('@').next().unwrap_or_default())?,
        "o" => request.batch.output = stream_file(value, letter)?,
        "e" => request.batch.error = stream_file(value, letter)?,
        "j" => {
            ensure!(["oe", "eo", "n"].contains(&value), "that is none of oe, eo and n");
            streams.join = value.into();
        }
        "r" => {
            ensure!(["y", "n"].contains(&value), "that is neither y nor n");
            request.spec.restart = (value == "n").then_some(Restart::Never);
        }
        "t" | "J" => request.set_array(value)?,
        "v" => variables(value).iter().try_for_each(|item| request.export(item))?,
        "V" => request.export_all()?,
        "h" => request.spec.suspend = true,
        "n" => request.pass("exclusive", "")?,
        "d" | "w" => request.set_work_dir(letter, value)?,
        "F" => request.spec.args = shlex::split(value).context("a quote is not closed")?,
        // With a `#!` line, that shell would only have started the script.
        "S" => {
            let (shell, script) =
                (value.split([',', '@']).next().unwrap_or_default(), request.spec.script.as_mut());
            script
                .filter(|it| !it.starts_with("#!"))
                .into_iter()
                .for_each(|it| it.insert_str(0, &format!("#!{shell}\n")));
        }
        "c" if ["n", "none"].contains(&value) => {}
        "c" => refuse(letter, "checkpoints are asked for with --checkpoint")?,
        "z" => {}
        "k" | "R" | "f" | "b" | "K" => request.warn("it has no effect here")?,
        "I" | "X" | "x" => refuse(letter, "a job cannot be interactive")?,
        _ => match passed.iter().find(|(known, _)| *known == letter) {
            Some((_, name)) => request.pass(name, value)?,
            None => refuse(letter, "that cannot be honoured on another cluster")?,
        },
    }
    Ok(())
}

/// Applies options in order, each with the line that it is on.
pub fn take_all(request: &mut Request, options: &[(usize, String, String)]) -> Result<()> {
    let (mut streams, mut late) = (Streams::default(), Vec::new());
    for (line, letter, value) in options {
        let apply_item = match &**letter {
            "l" => resource,
            "W" => attribute,
            _ => {
                let written = format!("line {line}: -{letter} {value}");
                request.take(letter, written.trim_end(), |request| {
                    apply(request, &mut streams, letter, value)
                })?;
                continue;
            }
        };
        late.extend(items(value).into_iter().map(|(name, value)| {
            (format!("line {line}: -{letter} {name}={value}"), apply_item, name, value)
        }));
    }
    // These say more about what others have asked for.
    late.sort_by_key(|(_, _, name, _)| ["place", "trl"].contains(name));
    for (written, apply_item, name, value) in late {
        request.take(name, &written, |request| apply_item(request, name, &value))?;
    }
    let batch = &mut request.batch;
    // TORQUE does this to the files of an array.
    for file in [&mut batch.output, &mut batch.error].into_iter().flatten() {
        *file +=
            if options.iter().any(|it| it.1 == "t") && !file.contains("%a") { "-%a" } else { "" };
    }
    match &*streams.join {
        "oe" => batch.error = None,
        "eo" => batch.output = batch.error.take(),
        _ if batch.output.is_some() && options.iter().all(|it| it.1 != "e") => {
            batch.error = Some("%x.e%j".into())
        }
        _ => {}
    }
    Ok(())
}
