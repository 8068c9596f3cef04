//! What a job costs the control plane, beside the bare apiserver in the same run.

use crate::{gauges, heading};
use decent_crds::{GUEST_NAMESPACE, Job};
use decent_e2e::{Lab, RUNTIME, job};
use decent_model::{JobStatus, Phase};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{Api, api::WatchEvent};
use serde_json::json;
use std::{
    collections::HashSet,
    ops::Range,
    time::{Duration, Instant},
};

const CLIENTS: usize = 16;
const BURST: usize = 1_000;
const SINGLES: usize = 101;
const WAITING: usize = 5_000;
const LIVES: usize = 320;

/// Jobs of one kind at site a, numbered.
struct Batch<'a> {
    lab: &'a Lab,
    prefix: &'a str,
    subsystem: &'a str,
    script: &'a str,
}

impl Batch<'_> {
    async fn create(&self, numbers: Range<usize>) {
        let jobs = self.lab.jobs("a");
        let create = |n| {
            let spec =
                json!({"script": self.script, "placement": {"subsystems": [self.subsystem]}});
            let (jobs, object) = (
                &jobs,
                serde_json::from_value(job(&format!("{}-{n}", self.prefix), spec)).unwrap(),
            );
            async move { jobs.create(&Default::default(), &object).await.map(drop) }
        };
        stream::iter(numbers)
            .map(create)
            .buffer_unordered(CLIENTS)
            .try_collect::<()>()
            .await
            .unwrap();
    }

    fn time_to_create(&self, numbers: Range<usize>) -> Duration {
        let began = Instant::now();
        RUNTIME.block_on(self.create(numbers));
        began.elapsed()
    }

    /// From the first create until a watch has shown every job in that state.
    fn time_to(&self, numbers: Range<usize>, reached: fn(&JobStatus) -> bool) -> Duration {
        let mut left: HashSet<String> =
            numbers.clone().map(|n| format!("{}-{n}", self.prefix)).collect();
        // A watch uses up its connection, and a create must not pay for a new one.
        let jobs = Api::<Job>::default_namespaced(self.lab.connect("a"));
        RUNTIME.block_on(async {
            let mut version = jobs
                .list_metadata(&kube::api::ListParams::default().limit(1))
                .await
                .unwrap()
                .metadata
                .resource_version
                .unwrap();
            let mut events = jobs.watch(&Default::default(), &version).await.unwrap().boxed();
            let began = Instant::now();
            let watch = async {
                while !left.is_empty() {
                    match events.try_next().await.unwrap() {
                        Some(WatchEvent::Added(job) | WatchEvent::Modified(job)) => {
                            if job.status.as_ref().is_some_and(reached) {
                                left.remove(job.metadata.name.as_ref().unwrap());
                            }
                            version = job.metadata.resource_version.unwrap();
                        }
                        Some(WatchEvent::Error(error)) => panic!("{error}"),
                        Some(_) => {}
                        None => {
                            events =
                                jobs.watch(&Default::default(), &version).await.unwrap().boxed()
                        }
                    }
                }
                began.elapsed()
            };
            tokio::join!(self.create(numbers), watch).1
        })
    }
}

fn delete_all(jobs: &Api<Job>) {
    RUNTIME.block_on(async {
        let all = jobs.list_metadata(&Default::default()).await.unwrap();
        let delete =
            |name: String| async move { jobs.delete(&name, &Default::default()).await.map(drop) };
        stream::iter(all.into_iter().filter_map(|job| job.metadata.name))
            .map(delete)
            .buffer_unordered(CLIENTS)
            .try_collect::<()>()
            .await
            .unwrap();
    });
}

fn row(what: &str, ours: String, baseline: String) {
    println!("| {what} | {ours} | {baseline} |");
}

fn lives(lab: &Lab) {
    for (subsystem, place) in [("a", "own cluster"), ("b", "peer")] {
        let counted = ["jobs", "checkpoints", "events"];
        let (writes, cpu) = (gauges::writes(lab, &counted), gauges::cpu(lab));
        Batch { lab, prefix: subsystem, subsystem, script: "sleep 1; echo done | tee result" }
            .time_to(0..LIVES, |status| status.phase == Phase::Succeeded);
        delete_all(&lab.jobs("a"));
        // A finished guest lingers for five minutes. Deleting it now is the same one write.
        delete_all(&Api::namespaced(lab.client("b"), GUEST_NAMESPACE));
        let cpu = (gauges::cpu(lab) - cpu).as_secs_f64() * 1e3 / LIVES as f64;
        let writes = (gauges::writes(lab, &counted) - writes) / LIVES as f64;
        row(
            &format!("API writes for a job's life, {place}"),
            format!("{writes:.1}"),
            "create and delete".into(),
        );
        row(
            &format!("Operator CPU per job, all sites, {place}"),
            format!("{cpu:.1} ms"),
            String::new(),
        );
    }
}

fn placement(lab: &Lab) {
    let batch = |prefix| Batch { lab, prefix, subsystem: "a", script: "true" };
    lab.ctl("kill-operator a");
    let bare_single = gauges::median_ms(
        (0..SINGLES).map(|n| batch("bare-one").time_to_create(n..n + 1)).collect(),
    );
    let bare_rate = BURST as f64 / batch("bare").time_to_create(0..BURST).as_secs_f64();
    delete_all(&lab.jobs("a"));
    lab.ctl("start a");

    // With the cluster full, jobs are placed and queued, and none takes CPU time from the rest.
    let full = json!({"script": "sleep 1d", "shapes": [{"tasks": 32, "walltime": "1d"}], "placement": {"subsystems": ["a"]}});
    lab.apply("a", &job("full", full));
    lab.await_phase("a", "full", Phase::Running);
    let placed = |status: &JobStatus| status.placement.is_some();
    let alone = |n| {
        let time = batch("one").time_to(n..n + 1, placed);
        lab.await_phase("a", &format!("one-{n}"), Phase::Queued);
        time
    };
    let single = gauges::median_ms((0..SINGLES).map(alone).collect());
    let rate = BURST as f64 / batch("burst").time_to(0..BURST, placed).as_secs_f64();
    row(
        "Burst of 1,000 jobs, create to recorded placement",
        format!("{rate:.0}/s (1/{:.1})", bare_rate / rate),
        format!("{bare_rate:.0} creates/s"),
    );
    row(
        "One job, create to recorded placement, p50",
        format!("{single:.1} ms ({:.1}×)", single / bare_single),
        format!("{bare_single:.1} ms a create"),
    );

    batch("burst").time_to(BURST..WAITING - SINGLES, |status| status.phase == Phase::Queued);
    row(
        "Operator memory, 5,000 waiting jobs",
        format!("{:.0} MB", gauges::memory(lab)),
        String::new(),
    );
}

pub fn run() {
    let lab = Lab::up("--backend local --lease 30m");
    heading("| DecentSched | Bare apiserver");

    // The first figures of each Subsystem are written within this time.
    std::thread::sleep(Duration::from_secs(35));
    let (counted, watched) =
        (["jobs", "checkpoints", "events", "subsystems"], Duration::from_secs(30));
    let before = gauges::writes(&lab, &counted);
    std::thread::sleep(watched);
    let idle = (gauges::writes(&lab, &counted) - before) * 60.0 / watched.as_secs_f64();
    row(
        "API writes a minute while idle, apart from leader election",
        format!("{idle:.0}"),
        String::new(),
    );
    row("Operator memory, idle", format!("{:.0} MB", gauges::memory(&lab)), String::new());

    lives(&lab);
    placement(&lab);
}
