//! What a script or a document asks for, in no batch system's words, and the spec that follows.

use anyhow::{Context, Result, bail, ensure};
use decent_model::*;
use std::{collections::BTreeSet, path::Path};

const MAX_SHAPES: usize = 32;
/// For a script that names no time limit.
const DEFAULT_TIME: Span = Span::secs(86_400);

/// What an amount of memory or GPUs is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Per {
    Job,
    Node,
    Task,
    Cpu,
    Gpu,
}

#[derive(Default)]
pub struct Request {
    /// All that needs no working out.
    pub spec: JobSpec,
    pub batch: Batch,
    /// The numbers of nodes that would do, rising.
    pub nodes: Vec<u32>,
    pub tasks: Option<u32>,
    pub cpus_per_gpu: Option<u32>,
    pub seconds: Option<u64>,
    pub bytes: Option<(u64, Per)>,
    pub gpus: Option<(u32, Per)>,
    pub wait: bool,
    /// The names of options that the user has agreed to do without.
    pub ignored: BTreeSet<String>,
    pub warnings: Vec<String>,
}

/// An option that has no counterpart here.
#[derive(Debug)]
pub struct Refusal {
    pub name: String,
    pub why: &'static str,
}

pub fn refuse<T>(name: &str, why: &'static str) -> Result<T> {
    Err(Refusal { name: name.into(), why }.into())
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}; give --ignore={} to submit without it", self.why, self.name)
    }
}

impl std::error::Error for Refusal {}

pub fn count(text: &str) -> Result<u32> {
    text.parse().ok().filter(|&count| count > 0).context("that is not a whole number above 0")
}

impl Request {
    /// Applies one option, which is known as `name` and was `written` so.
    pub fn take(
        &mut self,
        name: &str,
        written: &str,
        apply: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let before = self.warnings.len();
        match apply(self) {
            Err(error)
                if self
                    .ignored
                    .contains(error.downcast_ref::<Refusal>().map_or(name, |it| &it.name)) =>
            {
                self.warn("it is ignored, as asked")?;
            }
            done => done.with_context(|| written.to_owned())?,
        }
        self.warnings[before..]
            .iter_mut()
            .for_each(|warning| *warning = format!("{written}: {warning}"));
        Ok(())
    }

    pub fn warn(&mut self, words: impl Into<String>) -> Result<()> {
        self.warnings.push(words.into());
        Ok(())
    }

    /// For the clusters that understand it.
    pub fn pass(&mut self, name: &str, value: &str) -> Result<()> {
        ensure!(
            Passed::named(name).is_none_or(|option| option.takes(value)),
            "that value cannot be passed on"
        );
        self.batch.options.insert(name.into(), value.into());
        Ok(())
    }

    pub fn set_nodes(&mut self, nodes: Vec<u32>) -> Result<()> {
        (self.nodes, self.spec.shapes) = (nodes, Vec::new());
        Ok(())
    }

    /// `LIST[%LIMIT]`.
    pub fn set_array(&mut self, text: &str) -> Result<()> {
        let (list, limit) =
            text.split_once('%').map_or((text, None), |(list, limit)| (list, Some(limit)));
        let list = list.trim_start_matches('[').trim_end_matches(']');
        array::indices(list).map_err(|problem| anyhow::anyhow!("it {problem}"))?;
        let max_running = limit.filter(|limit| *limit != "0").map(count).transpose()?;
        self.spec.array = Some(ArraySpec { indices: list.into(), max_running }.into());
        Ok(())
    }

    pub fn set_variable(&mut self, name: &str, value: &str) -> Result<()> {
        let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            && !name.starts_with(|c: char| c.is_ascii_digit());
        ensure!(
            is_name && is_settable(name, value),
            "{name:?} is not a variable that a job may set"
        );
        self.spec.env.retain(|variable| variable.name != name);
        self.spec.env.push(EnvVar { name: name.into(), value: value.into(), value_from: None });
        Ok(())
    }

    /// `NAME=VALUE`, or a `NAME` that has its value here.
    pub fn export(&mut self, item: &str) -> Result<()> {
        match (item.split_once('='), std::env::var(item)) {
            (Some((name, value)), _) => self.set_variable(name, value),
            (None, Ok(value)) => self.set_variable(item, &value),
            (None, Err(_)) => {
                self.warn(format!("{item} is not set here, so the job will not have it"))
            }
        }
    }

    /// This machine's paths mean nothing on a cluster, and a spec is no place for its secrets.
    pub fn export_all(&mut self) -> Result<()> {
        self.warn(
            "the job gets its cluster's environment, and of yours only what --export=NAME,… names",
        )
    }

    /// Of the forms `afterok:JOB:JOB,afterany:JOB`, which both systems share.
    pub fn depend(&mut self, name: &str, text: &str) -> Result<()> {
        self.spec.after.clear();
        for item in text.split(',').filter(|item| !item.is_empty()) {
            let (kind, jobs) = item.split_once(':').unwrap_or(("", item));
            let when = match kind.strip_suffix("array").unwrap_or(kind) {
                _ if item.contains(['?', '+']) => {
                    return refuse(name, "a job waits for all that it names, with no delay");
                }
                "afterok" => When::Succeeded,
                "afternotok" => When::Failed,
                "afterany" => When::Ended,
                "" if jobs != "singleton" => When::Ended,
                "after" | "afterstart" => When::Started,
                _ => {
                    return refuse(
                        name,
                        "only after, afterok, afternotok and afterany are understood",
                    );
                }
            };
            for job in jobs.split(':').map(|job| job.trim_end_matches("[]")) {
                ensure!(is_object_name(job), "{job:?} is not the name of a Job");
                self.spec.after.push(Dependency {
                    job: job.into(),
                    when: Some(when).filter(|it| *it != When::Succeeded),
                });
            }
        }
        Ok(())
    }

    pub fn set_work_dir(&mut self, name: &str, dir: &str) -> Result<()> {
        self.spec.work_dir = match dir.trim_end_matches('/') {
            "." | "$PBS_O_WORKDIR" | "${PBS_O_WORKDIR}" => None,
            _ if dir.starts_with('/') && !dir.contains('$') => Some(dir.into()),
            _ => return refuse(name, "a work directory must be an absolute path on the cluster"),
        };
        Ok(())
    }

    /// Where a file for the output or the errors goes. A job writes only in its work directory.
    pub fn log_file(&mut self, path: &str) -> Result<Option<String>> {
        let parts: Vec<&str> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        let name =
            parts.last().filter(|name| **name != "..").context("that is not the name of a file")?;
        if path == "/dev/null" {
            return Ok(None);
        }
        if path.starts_with(['/', '~', '$']) || parts.contains(&"..") {
            self.warn(format!(
                "that is outside the work directory, so it is written there, as {name}"
            ))?;
            return Ok(Some((*name).into()));
        }
        Ok(Some(parts.join("/")))
    }

    /// The numbers of nodes and tasks of each shape.
    fn sizes(&mut self) -> Result<Vec<(Option<u32>, Option<u32>)>> {
        let (per_node, most) =
            (&mut self.spec.resources.tasks_per_node, self.nodes.last().copied());
        let (Some(tasks), Some(most)) = (self.tasks, most) else {
            let (all, kept) = (self.nodes.len(), self.nodes.len().min(MAX_SHAPES));
            if all > kept {
                self.warnings.push(format!(
                    "a job has at most {MAX_SHAPES} sizes, so so many of the {all} are kept"
                ));
            }
            let spread =
                (0..kept).map(|at| (Some(self.nodes[at * (all - 1) / (kept - 1).max(1)]), None));
            return Ok(if all == 0 {
                vec![(self.tasks.is_none().then_some(1), self.tasks)]
            } else {
                spread.collect()
            });
        };
        let room = per_node.map_or(u32::MAX, |each| each.saturating_mul(most));
        ensure!(tasks <= room, "{tasks} tasks do not fit on {most} nodes that hold {room} in all");
        let each = *per_node.insert(tasks.div_ceil(most));
        let nodes = tasks.div_ceil(each);
        if self.nodes != [nodes] {
            self.warnings
                .push(format!("the {tasks} tasks go on {nodes} nodes, at most {each} to a node"));
        }
        Ok(vec![if tasks == nodes * each { (Some(nodes), None) } else { (None, Some(tasks)) }])
    }

    fn shapes(&mut self) -> Result<()> {
        if self.spec.shapes.is_empty() {
            let walltime = self.seconds.map_or(DEFAULT_TIME, Span::secs);
            if self.seconds.is_none() {
                self.warn(format!(
                    "no time limit is given, so it is {DEFAULT_TIME}; --time sets one"
                ))?;
            }
            let shape = |(nodes, tasks)| Shape { nodes, tasks, walltime, weight: None };
            self.spec.shapes = self.sizes()?.into_iter().map(shape).collect();
        }
        Ok(())
    }

    fn resources(&mut self) -> Result<()> {
        let (shapes, resources) = (&self.spec.shapes, &mut self.spec.resources);
        let packed =
            |shape: &Shape| Some(shape.tasks?.div_ceil(resources.tasks_per_node.unwrap_or(1)));
        // A total must be reached at every size.
        let nodes =
            shapes.iter().filter_map(|shape| shape.nodes.or(packed(shape))).min().unwrap_or(1);
        let is_loose =
            resources.tasks_per_node.is_none() && shapes.iter().any(|shape| shape.tasks > Some(1));
        let per_node = resources.tasks_per_node.unwrap_or(1);
        if let Some((gpus, per)) = self.gpus.filter(|gpus| gpus.0 > 0) {
            if is_loose && per != Per::Node {
                let total = if per == Per::Job { gpus } else { gpus.saturating_mul(nodes) };
                ensure!(
                    total == 1,
                    "say how the {total} GPUs are spread, with --nodes or --ntasks-per-node"
                );
                resources.tasks_per_node = Some(nodes);
            }
            resources.gpus_per_node = Some(match per {
                Per::Job => gpus.div_ceil(nodes),
                Per::Task => gpus.saturating_mul(per_node),
                _ => gpus,
            });
        } else {
            resources.gpu_type = None;
        }
        let gpus =
            || resources.gpus_per_node.context("an amount for each GPU is given, but no GPUs");
        if let Some(each) = self.cpus_per_gpu {
            ensure!(
                resources.cpus_per_task.is_none(),
                "give CPUs for each task or for each GPU, and not both"
            );
            resources.cpus_per_task =
                Some(each.saturating_mul(gpus()?).div_ceil(resources.tasks_per_node.unwrap_or(1)));
        }
        let share =
            |bytes: u64, of: u32| Some(Mebibytes(bytes.div_ceil(of.into()).div_ceil(1 << 20)));
        let cpus = resources.cpus_per_task.unwrap_or(1);
        match self.bytes.filter(|bytes| bytes.0 > 0) {
            None => {}
            Some((bytes, Per::Job)) if is_loose => {
                resources.memory_per_cpu = share(bytes, nodes.saturating_mul(cpus))
            }
            Some((bytes, Per::Job)) => resources.memory_per_node = share(bytes, nodes),
            Some((bytes, Per::Node)) => resources.memory_per_node = share(bytes, 1),
            Some((bytes, Per::Gpu)) => {
                resources.memory_per_node = share(bytes.saturating_mul(gpus()?.into()), 1)
            }
            Some((bytes, Per::Task)) => resources.memory_per_cpu = share(bytes, cpus),
            Some((bytes, Per::Cpu)) => resources.memory_per_cpu = share(bytes, 1),
        }
        Ok(())
    }

    /// `limit` is whether the times were imported, and so are limits, where a user's own are estimates.
    pub fn finish(&mut self, limit: bool) -> Result<JobSpec> {
        ensure!(self.seconds < Some(3_000_000_000), "the time limit is too long");
        self.shapes()?;
        self.resources()?;
        let longest = self.spec.shapes.iter().map(|shape| shape.walltime).max();
        self.spec.max_run_time = self.seconds.map(Span::secs).or(longest.filter(|_| limit));
        if let (Some(most), Some(longest)) = (self.spec.max_run_time, longest)
            && most < longest
        {
            self.warn(format!("the time limit of {most} will end a shape that takes {longest}"))?;
        }
        let spec = JobSpec { batch: Some(self.batch.clone().into()), ..self.spec.clone() };
        match validate::job(&spec) {
            Ok(()) => Ok(spec),
            Err(invalid) => bail!("the job would not be valid: {invalid}"),
        }
    }
}

/// A name that Kubernetes takes, as near as can be to a job's or a file's own.
pub fn object_name(name: Option<&str>, file: &Path) -> String {
    let plain = |text: &str| {
        let text = deunicode::deunicode(text).to_lowercase();
        let words: Vec<&str> =
            text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty()).collect();
        Some(name_stem(&words.join("-"), 57).to_owned()).filter(|name| !name.is_empty())
    };
    name.and_then(plain).or_else(|| plain(file.file_stem()?.to_str()?)).unwrap_or("job".into())
}
