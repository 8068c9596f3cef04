//! Checks on a spec that has not passed through our own apiserver, such as one from a peer, and
//! the few that a schema cannot express.

use crate::{JobSpec, Mpi, Patterns};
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

pub fn job(spec: &JobSpec) -> Result<(), Invalid> {
    let check =
        |ok: bool, field, problem| if ok { Ok(()) } else { Err(Invalid { field, problem }) };
    let within = |value: Option<u32>, most| value.is_none_or(|n| (1..=most).contains(&n));

    let one_program = spec.script.is_some() == spec.command.is_empty();
    check(one_program, "script", "give exactly one of script and command")?;
    check(
        !spec.command.iter().any(|word| word.contains('\0')),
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
    check(within(spec.penalty, 1000), "penalty", "is not from 1 to 1000")?;
    check(spec.retry_limit() <= 1000, "retries", "is above 1000")?;

    for variable in &spec.env {
        let name = &variable.name;
        let usable =
            !name.is_empty() && !name.contains(['=', '\0']) && !name.starts_with("DECENT_");
        check(usable, "env", "a name is malformed or reserved")?;
        check(!variable.value.contains('\0'), "env", "a value holds a NUL character")?;
    }

    let paths: BTreeSet<&str> = spec.inputs.iter().map(|input| input.path.as_str()).collect();
    check(paths.len() == spec.inputs.len(), "inputs", "two have the same path")?;
    for path in &paths {
        check(is_inside(path.as_bytes()), "inputs", "a path leaves the work directory")?;
        let below_a_file = path.match_indices('/').any(|(at, _)| paths.contains(&path[..at]));
        check(!below_a_file, "inputs", "one path is both a file and a directory")?;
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
        ];
        for (extra, field) in cases {
            assert_eq!(faulty_field(extra.clone()), field, "{extra}");
        }
    }
}
