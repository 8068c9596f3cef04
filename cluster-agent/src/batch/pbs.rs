//! The TORQUE and OpenPBS back ends, through their commands. What a user wrote is only ever an
//! argument.

use super::{
    Backend, Hints, Submission, Survey,
    command::{call, is_passing},
    pbs_output::{self as output, Record},
};
use crate::submission::SIDECAR_LOG;
use anyhow::{Context, Result, ensure};
use decent_link::{blocking, lock};
use decent_model::{Profile, System};
use decent_protocol::hosted::Done;
use decent_scheduler::{fit::Size, plan::Plan};
use decent_store::disk::{self, Outlives};
use futures::{FutureExt, future::BoxFuture};
use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};
use tokio::sync::Semaphore;

/// The server's and the queues' settings seldom change.
const SETTINGS_LIFE: Duration = Duration::from_secs(600);

/// The server's record, and each queue's.
type Settings = Arc<(Record, Vec<Record>)>;

pub struct Pbs {
    system: System,
    account: String,
    /// With when they were read, and for which of the profile's queues.
    settings: Mutex<Option<(Instant, Option<String>, Settings)>>,
    /// So that a burst of jobs does not flood the server.
    turns: Semaphore,
}

impl Pbs {
    pub fn new(system: System) -> Result<Self> {
        let id = std::process::Command::new("id").arg("-un").output().context("cannot run id")?;
        ensure!(id.status.success(), "this account has no name");
        let account = String::from_utf8(id.stdout)?.trim().into();
        Ok(Self { system, account, settings: Mutex::default(), turns: Semaphore::new(4) })
    }

    fn is_torque(&self) -> bool {
        self.system == System::Torque
    }

    /// Of one job, or of all. To OpenPBS, `-x` means all the jobs that it has ever had.
    async fn jobs(&self, id: Option<&str>) -> Result<Vec<Record>> {
        if self.is_torque() {
            let xml = call("qstat", ["-x", id.unwrap_or("-t")]).text().await?;
            return output::xml(&xml, "Job", &format!("<Job_Owner>{}@", self.account));
        }
        Ok(output::blocks(&call("qstat", ["-f", "-w", id.unwrap_or("-t")]).text().await?))
    }

    async fn nodes(&self) -> Result<Vec<Record>> {
        match self.is_torque() {
            true => output::xml(&call("pbsnodes", ["-x"]).text().await?, "Node", ""),
            false => Ok(output::blocks(&call("pbsnodes", ["-a"]).text().await?)),
        }
    }

    async fn settings(&self, profile: &Profile) -> Result<Settings> {
        let known = lock(&self.settings).clone();
        if let Some(known) =
            known.filter(|it| it.0.elapsed() < SETTINGS_LIFE && it.1 == profile.partition)
        {
            return Ok(known.2);
        }
        let read =
            async |option| anyhow::Ok(output::blocks(&call("qstat", [option, "-f"]).text().await?));
        let settings = Arc::new((read("-B").await?.pop().unwrap_or_default(), read("-Q").await?));
        *lock(&self.settings) = Some((Instant::now(), profile.partition.clone(), settings.clone()));
        Ok(settings)
    }

    /// This account's job of that name, unless it is over.
    async fn find(&self, name: &str) -> Result<Option<Record>> {
        // TORQUE's qselect cannot ask for suspended jobs by their state.
        let ids = call("qselect", ["-u", &self.account, "-N", name]).text().await?;
        let Some(id) = ids.lines().filter_map(output::job_id).next_back() else { return Ok(None) };
        let is_live = |job: &Record| {
            job.get("Job_Name") == name && !matches!(job.get("job_state"), "C" | "E" | "F")
        };
        Ok(self.jobs(Some(id)).await?.into_iter().find(is_live))
    }

    /// The options of qsub and qalter that give a job its size and time.
    fn size(&self, Submission { size, limit, gpu, .. }: &Submission) -> Vec<String> {
        let (nodes, cpus) = (size.nodes, size.each().cpus);
        let mut resources = vec![format!("walltime={}", limit.as_secs())];
        if self.is_torque() {
            let gpus = (size.gpus > 0).then(|| format!(":gpus={}", size.gpus));
            let property = gpu.as_ref().and_then(|it| Some(format!(":{}", it.split_once('=')?.1)));
            let more: String = gpus.into_iter().chain(property).collect();
            resources.push(format!("nodes={nodes}:ppn={cpus}{more}"));
            resources.extend(
                (size.memory > 0).then(|| format!("mem={}mb", size.memory * u64::from(nodes))),
            );
        } else {
            let mut chunk = format!(
                "ncpus={cpus}:mpiprocs={}:ompthreads={}",
                size.tasks_per_node(),
                size.cpus_per_task
            );
            chunk.extend((size.memory > 0).then(|| format!(":mem={}mb", size.memory)));
            chunk.extend((size.gpus > 0).then(|| format!(":ngpus={}", size.gpus)));
            chunk.extend(gpu.iter().map(|it| format!(":{it}")));
            resources.push(format!("select={nodes}:{chunk}"));
        }
        vec!["-l".into(), resources.join(",")]
    }
}

/// PBS passes a script no arguments, and starts it with the node's own PATH.
fn script(Submission { dir, sidecar, verb, .. }: &Submission) -> Result<String> {
    let path = std::env::var("PATH").unwrap_or_default();
    let quote = |text: Option<&str>| {
        anyhow::Ok(shlex::try_quote(text.context("a path is not text")?)?.into_owned())
    };
    let (dir, sidecar, path) =
        (quote(dir.to_str())?, quote(sidecar.to_str())?, quote(Some(&path))?);
    Ok(format!(
        "#!/bin/sh\ncd {dir} || exit\nexport PATH={path}\nexec {sidecar} {verb} {dir} >{SIDECAR_LOG} 2>&1\n"
    ))
}

impl Backend for Pbs {
    fn system(&self) -> System {
        self.system
    }

    fn submit<'a>(&'a self, job: Submission, profile: &'a Profile) -> BoxFuture<'a, Result<Done>> {
        async move {
            let (path, text) = (job.dir.join("batch.sh"), script(&job)?);
            let written = path.clone();
            blocking(move || disk::write(&written, text.as_bytes(), Outlives::Process)).await?;
            // A rerun would run the same attempt twice. With no files to copy back, it needs no scp.
            let fixed = ["-N", &job.name, "-r", "n", "-j", "oe", "-o", "/dev/null"];
            let mut words = Vec::from(fixed.map(String::from));
            // Without -f, OpenPBS's qsub leaves a daemon behind.
            words.extend(
                ["-f", "-l", "place=scatter"]
                    .map(String::from)
                    .into_iter()
                    .filter(|_| !self.is_torque()),
            );
            words.extend(self.size(&job));
            words.extend(
                job.partitions.first().into_iter().flat_map(|queue| ["-q".into(), queue.clone()]),
            );
            if !job.options.contains_key("mail-events") {
                words.extend(["-m".into(), "n".into()]);
            }
            words.extend(job.passed(self.system, profile));
            words.push(path.display().to_string());
            let _turn = self.turns.acquire().await;
            call("qsub", words).submit(output::job_id).await
        }
        .boxed()
    }

    fn survey<'a>(&'a self, profile: &'a Profile) -> BoxFuture<'a, Result<Survey>> {
        async move {
            let jobs = self.jobs(None).await?;
            let partition = async {
                output::partition(
                    &*self.settings(profile).await?,
                    &self.nodes().await?,
                    &jobs,
                    profile,
                )
            };
            let partition = partition.await.map_err(|error| format!("{error:#}"));
            Ok(Survey { jobs: output::own(&jobs, &self.account), partition })
        }
        .boxed()
    }

    fn resize<'a>(&'a self, old: &'a Plan, new: Submission) -> BoxFuture<'a, Result<Done>> {
        async move {
            let _turn = self.turns.acquire().await;
            let (mut found, mut complaint) = (self.find(&new.name).await?, None);
            if let Some(job) = found.as_ref().filter(|job| job.is_waiting()) {
                let altered =
                    call("qalter", [self.size(&new), vec![job.id().into()]].concat()).text().await;
                complaint = altered.err().map(|error| format!("{error:#}"));
                found = self.find(&new.name).await?;
            }
            let outline = |size: &Size, limit: Duration| {
                [size.nodes.into(), size.each().cpus.into(), limit.as_secs()]
            };
            let found = found.map(|job| (job.is_waiting(), job.outline()));
            Ok(super::resized(
                found,
                complaint,
                [outline(&old.size, old.piece.limit), outline(&new.size, new.limit)],
            ))
        }
        .boxed()
    }

    // TORQUE's qhold succeeds on a job that runs, too.
    fn hold<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<bool>> {
        async move {
            let _turn = self.turns.acquire().await;
            let Some(job) = self.find(name).await?.filter(Record::is_waiting) else {
                return Ok(false);
            };
            let held = call("qhold", [job.id()]).text().await;
            if self.find(name).await?.is_some_and(|job| job.is_waiting()) {
                return held.map(|_| true);
            }
            let _ = call("qrls", [job.id()]).text().await;
            Ok(false)
        }
        .boxed()
    }

    fn cancel<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<()>> {
        async move {
            let _turn = self.turns.acquire().await;
            let Some(job) = self.find(name).await? else { return Ok(()) };
            let Err(error) = call("qdel", [job.id()]).text().await else { return Ok(()) };
            // Only an administrator can remove a job whose first node is dead. It has been told to stop.
            let is_left = self.find(name).await?.is_some_and(|job| {
                job.is_waiting()
                    || is_passing(&error.to_string()) && !error.to_string().contains("MOM")
            });
            if is_left { Err(error) } else { Ok(()) }
        }
        .boxed()
    }

    fn hints(&self, _: &Size) -> Hints {
        Hints { launcher: "mpirun -n {tasks}", ..Hints::default() }
    }
}
