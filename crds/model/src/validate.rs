//! Checks on a spec that has not passed through our own apiserver, such as one from a peer, and
//! the few that a schema cannot express.

use crate::*;
use std::collections::BTreeSet;

/// A field of a spec, and what is wrong with it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("spec.{field}: {problem}")]
pub struct Invalid {
    pub field: &'static str,
    pub problem: &'static str,
}

/// Whether a path can only name something below the directory that it is joined to.
pub fn is_inside(path: &[u8]) -> bool {
    !path.contains(&0) && path.split(|&b| b == b'/').all(|part| !matches!(part, b"" | b"." | b".."))
}

fn check(ok: bool, field: &'static str, problem: &'static str) -> Result<(), Invalid> {
    if ok { Ok(()) } else { Err(Invalid { field, problem }) }
}

fn files(spec: &JobSpec) -> Result<(), Invalid> {
    let paths: BTreeSet<&str> = spec.inputs.iter().map(|input| input.path.as_str()).collect();
    check(paths.len() == spec.inputs.len(), "inputs", "two have the same path")?;
    let is_file =
        |path: &str| spec.inputs.iter().any(|it| it.path == path && it.config_map.is_some());
    for Input { path, config_map, .. } in &spec.inputs {
        let inside = is_inside(path.as_bytes()) || path == WORK_DIR && config_map.is_none();
        check(inside, "inputs", "a path leaves the work directory")?;
        let below_a_file = path.match_indices('/').any(|(at, _)| is_file(&path[..at]));
        check(!below_a_file, "inputs", "one path is both a file and a directory")?;
    }
    check(spec.inputs.iter().all(|it| it.source().is_some()), "inputs", "each needs one source")?;
    let is_checkable =
        |it: &Input| it.sha256.is_none() || it.url.as_ref().is_some_and(|url| !url.ends_with('/'));
    check(spec.inputs.iter().all(is_checkable), "inputs", "a folder has no sha256")?;
    let globs = spec.outputs.iter().all(|output| Patterns::new(&output.include).is_ok());
    check(globs, "outputs", "a glob is malformed")
}

fn batch(batch: &Batch) -> Result<(), Invalid> {
    let inside = batch.output.iter().chain(&batch.error).all(|path| is_inside(path.as_bytes()));
    check(inside, "batch", "a path leaves the work directory")?;
    check(
        !batch.name.iter().any(|name| name.contains('\0')),
        "batch.name",
        "holds a NUL character",
    )?;
    for (name, value) in batch.options.iter().filter(|(name, _)| *name != PARTITION) {
        let option = Passed::named(name);
        check(option.is_some(), "batch.options", "one is not among those that can be passed on")?;
        let fits = option.is_some_and(|option| option.takes(value));
        check(
            fits,
            "batch.options",
            "a value holds a control character, or would be read as a list",
        )?;
    }
    Ok(())
}

fn container(spec: &JobSpec, Container { image, scope }: &Container) -> Result<(), Invalid> {
    let is_image = !image.is_empty() && !image.starts_with('-') && !image.contains('\0');
    check(is_image, "container.image", "is not a path or a URI")?;
    check(!spec.saves_memory(), "container", "DMTCP cannot save a container's processes")?;
    let per_node = spec.resources.tasks_per_node.unwrap_or(1);
    let on_one =
        |shape: &Shape| shape.nodes == Some(1) || shape.tasks.is_some_and(|n| n <= per_node);
    let reaches = *scope == Some(Scope::Tasks) || spec.shapes.iter().all(on_one);
    check(reaches, "container.scope", "must be Tasks for a job that may have several nodes")
}

pub fn job(spec: &JobSpec) -> Result<(), Invalid> {
    let within = |value: Option<u32>, most| value.is_none_or(|n| (1..=most).contains(&n));

    let one_program = spec.script.is_some() == spec.command.is_empty();
    check(one_program, "script", "give exactly one of script and command")?;
    check(
        !spec.command.iter().chain(&spec.args).any(|word| word.contains('\0')),
        "command",
        "holds a NUL character",
    )?;
    check((1..=32).contains(&spec.shapes.len()), "shapes", "give 1 to 32 shapes")?;
    for shape in &spec.shapes {
        let one_size = shape.nodes.is_some() != shape.tasks.is_some();
        check(one_size, "shapes", "give exactly one of nodes and tasks")?;
        let in_range = within(shape.nodes, 100_000)
            && within(shape.tasks, 10_000_000)
            && within(shape.weight, 1_000_000);
        check(in_range, "shapes", "a number is out of range")?;
    }
    let resources = &spec.resources;
    let in_range =
        within(resources.tasks_per_node, 10_000) && within(resources.cpus_per_task, 10_000);
    check(in_range, "resources", "a number is out of range")?;
    let one_memory = resources.memory_per_cpu.is_none() || resources.memory_per_node.is_none();
    check(one_memory, "resources", "give memoryPerNode or memoryPerCpu, and not both")?;
    let has_gpus = resources.gpu_type.is_none() || resources.gpus_per_node > Some(0);
    check(has_gpus, "resources.gpuType", "needs gpusPerNode")?;
    check(within(spec.penalty, 1000), "penalty", "is not from 1 to 1000")?;
    check(spec.retry_limit() <= 1000, "retries", "is above 1000")?;

    for EnvVar { name, value, value_from } in &spec.env {
        check(
            is_settable(name, value),
            "env",
            "a name is malformed or reserved, or a value holds NUL",
        )?;
        check(
            value_from.is_none() || value.is_empty(),
            "env",
            "give value or valueFrom, and not both",
        )?;
    }
    files(spec)?;
    spec.batch.iter().try_for_each(|it| batch(it))?;
    spec.container.iter().try_for_each(|it| container(spec, it))?;
    if let Some(array) = &spec.array {
        array::indices(&array.indices)
            .map_err(|problem| Invalid { field: "array.indices", problem })?;
        // Each member would take the others' files for its own.
        check(spec.work_dir.is_none(), "workDir", "an array's members cannot share one")?;
    }
    let stop_file = spec.checkpoint.as_ref().and_then(|policy| policy.stop_file.as_ref());
    let inside = stop_file.is_none_or(|path| is_inside(path.as_bytes()));
    check(inside, "checkpoint.stopFile", "leaves the work directory")?;
    if let Some(policy) = &spec.checkpoint {
        let lists = [
            ("checkpoint.include", &policy.include),
            ("checkpoint.exclude", &policy.exclude),
            ("checkpoint.appendOnly", &policy.append_only),
        ];
        for (field, globs) in lists {
            check(globs.len() <= 64 && Patterns::new(globs).is_ok(), field, "a glob is malformed")?;
        }
        let added = policy.memory.is_none() || resources.memory_per_node.is_some();
        check(added, "checkpoint.memory", "needs resources.memoryPerNode")?;
        check(spec.saves_memory() || policy.mpi.is_none(), "checkpoint.mpi", "is only for DMTCP")?;
        check(
            !spec.saves_memory() || !policy.can_stop(),
            "checkpoint.engine",
            "DMTCP takes no stopSignal or stopFile",
        )?;
        check(
            policy.mpi != Some(Mpi::Mana) || spec.script.is_none(),
            "checkpoint.mpi",
            "MANA takes a command",
        )?;
    }
    let absolute =
        spec.work_dir.as_ref().is_none_or(|dir| dir.starts_with('/') && !dir.contains('\0'));
    check(absolute, "workDir", "is not an absolute path")
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn faulty_field(extra: Value) -> Option<&'static str> {
        let mut spec = json!({"script": "true", "shapes": [{"nodes": 1, "walltime": "1h"}]});
        spec.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        job(&serde_json::from_value(spec).unwrap()).err().map(|invalid| invalid.field)
    }

    #[test]
    fn each_fault_names_its_field() {
        let input = |path| json!({"path": path, "configMap": {"name": "c", "key": "k"}});
        let cases = [
            (json!({}), None),
            (json!({"inputs": [input("a/b"), input("a/..c")]}), None),
            (json!({"command": ["true"]}), Some("script")),
            (json!({"shapes": []}), Some("shapes")),
            (json!({"shapes": [{"nodes": 0, "walltime": "1h"}]}), Some("shapes")),
            (json!({"penalty": 0}), Some("penalty")),
            (json!({"resources": {"cpusPerTask": 0}}), Some("resources")),
            (json!({"env": [{"name": "DECENT_RUN_DIR"}]}), Some("env")),
            (json!({"inputs": [input("a/../../b")]}), Some("inputs")),
            (json!({"inputs": [input("/etc/passwd")]}), Some("inputs")),
            (json!({"inputs": [input("a"), input("a/b")]}), Some("inputs")),
            (json!({"checkpoint": {"stopFile": "../STOP"}}), Some("checkpoint.stopFile")),
            (json!({"checkpoint": {"exclude": ["[a"]}}), Some("checkpoint.exclude")),
            (json!({"checkpoint": {"memory": "1Gi"}}), Some("checkpoint.memory")),
            (json!({"checkpoint": {"engine": "DMTCP", "mpi": "MANA"}}), Some("checkpoint.mpi")),
            (json!({"workDir": "here"}), Some("workDir")),
            (json!({"inputs": [{"path": "a"}]}), Some("inputs")),
            (json!({"array": {"indices": "0-100000"}}), Some("array.indices")),
            (json!({"resources": {"gpuType": "a100"}}), Some("resources.gpuType")),
            (json!({"container": {"image": "--fakeroot"}}), Some("container.image")),
            (json!({"batch": {"dialect": "PBS", "output": "../o"}}), Some("batch")),
            (
                json!({"batch": {"dialect": "PBS", "options": {"wrap": "id"}}}),
                Some("batch.options"),
            ),
            (
                json!({"batch": {"dialect": "PBS", "options": {"qos": "a,nodes=9"}}}),
                Some("batch.options"),
            ),
        ];
        for (extra, field) in cases {
            assert_eq!(faulty_field(extra.clone()), field, "{extra}");
        }
    }
}
