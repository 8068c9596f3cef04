//! What a script or a document asks for, in no batch system's words, and the spec that follows.

use anyhow::{Context, Result, bail, ensure};
use decent_model::*;
use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

/// What an amount of memory or GPUs is for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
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
    /// Each is a least amount, and all are met.
    pub bytes: BTreeMap<Per, u64>,
    pub gpus: BTreeMap<Per, u32>,
    pub tasks_per_gpu: Option<u32>,
    /// CPUs for the whole job.
    pub cpus: Option<u32>,
    pub wait: bool,
    /// The names of options that the user has agreed to do without.
    pub ignored: BTreeSet<String>,
    pub warnings: Vec<String>,
    /// All are gathered, so that one run names them all.
    refusals: Vec<(String, String)>,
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
        out.write_str(self.why)
    }
}

impl std::error::Error for Refusal {}

pub fn count(text: &str) -> Result<u32> {
    text.parse().ok().filter(|&count| count > 0).context("that is not a whole number above 0")
}

/// A file for the output or the errors. [`Request::finish`] brings it into the work directory.
pub fn log_file(path: &str) -> Result<Option<String>> {
    ensure!(Path::new(path).file_name().is_some(), "that is not the name of a file");
    Ok(Some(path.into()).filter(|path| path != "/dev/null"))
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
        let refused = self.refusals.len();
        if let Err(error) = apply(self) {
            match error.downcast::<Refusal>() {
                Ok(refusal) => self.refuse(&refusal.name, refusal.why),
                Err(error) if self.ignored.contains(name) => self.refuse(name, &error.to_string()),
                Err(error) => return Err(error.context(written.to_owned())),
            }
        }
        let new = self.warnings[before..]
            .iter_mut()
            .chain(self.refusals[refused..].iter_mut().map(|it| &mut it.1));
        new.for_each(|words| *words = format!("{written}: {words}"));
        Ok(())
    }

    /// For an option, or a part of one, that the user may agree to do without.
    pub fn refuse(&mut self, name: &str, why: &str) {
        match self.ignored.contains(name) {
            true => self.warnings.push(format!("{name} is ignored, as asked")),
            false => self.refusals.push((name.into(), why.into())),
        }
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
        let held = self.batch.options.entry(name.into()).or_default();
        *held = match name {
            _ if held.is_empty() => value.into(),
            "mail-type" => format!("{held},{value}"),
            "feature" => format!("{held}:{value}"),
            _ => value.into(),
        };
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

    fn in_work_dir(&mut self, path: &str) -> String {
        let below = self
            .spec
            .work_dir
            .as_ref()
            .and_then(|dir| Path::new(path).strip_prefix(dir).ok()?.to_str());
        let path = below.unwrap_or(path);
        let parts: Vec<&str> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        if !path.starts_with(['/', '~', '$']) && !parts.contains(&"..") {
            return parts.join("/");
        }
        let name = parts.last().copied().unwrap_or_default();
        self.warnings.push(format!(
            "{path} is outside the work directory, so it is written there, as {name}"
        ));
        name.into()
    }

    /// `limit` is whether the times were imported, and so are limits, where a user's own are estimates.
    pub fn finish(&mut self, limit: bool) -> Result<JobSpec> {
        ensure!(self.seconds < Some(3_000_000_000), "the time limit is too long");
        let (names, reasons): (BTreeSet<_>, Vec<_>) = self.refusals.iter().cloned().unzip();
        let names = Vec::from_iter(names).join(",");
        ensure!(
            reasons.is_empty(),
            "{}\ngive --ignore={names} to submit without that",
            reasons.join("\n")
        );
        let [output, error] = [self.batch.output.take(), self.batch.error.take()]
            .map(|path| Some(self.in_work_dir(&path?)));
        (self.batch.output, self.batch.error) = (output, error);
        self.work_out_size()?;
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
