//! Prometheus metrics. A label is a Subsystem's name or one of a fixed few words, and never a job's or a
//! namespace's name.

use crate::site::Site;
use decent_model::{ConditionKind, JobStatus, Phase, Truth};
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

type Labels = Vec<(&'static str, String)>;

/// What is counted as it is recorded, for jobs and arrays' members alike.
pub struct Counts {
    attempts: Family<Labels, Counter>,
    finished: Family<Labels, Counter>,
    checkpoints: Family<Labels, Counter>,
    stalls: Histogram,
    pub failed_writes: Counter,
}

impl Default for Counts {
    fn default() -> Self {
        let (attempts, finished, checkpoints, failed_writes) = Default::default();
        Self {
            attempts,
            finished,
            checkpoints,
            failed_writes,
            stalls: Histogram::new(exponential_buckets(0.1, 4.0, 8)),
        }
    }
}

impl Counts {
    pub fn note(&self, before: &JobStatus, after: &JobStatus) {
        let on = |status: &JobStatus| {
            ("subsystem", status.subsystem.as_ref().map(ToString::to_string).unwrap_or_default())
        };
        for (attempt, ending) in after.attempts_ended_since(before) {
            self.attempts
                .get_or_create(&vec![
                    ("subsystem", attempt.subsystem.to_string()),
                    ("ending", format!("{ending:?}")),
                ])
                .inc();
        }
        if after.phase.is_final() && !before.phase.is_final() && after.array.is_none() {
            self.finished.get_or_create(&vec![("phase", format!("{:?}", after.phase))]).inc();
        }
        if let Some(saved) =
            after.checkpoint.as_ref().filter(|_| after.generations > before.generations)
        {
            self.checkpoints.get_or_create(&vec![on(after)]).inc();
            saved
                .stall_millis
                .into_iter()
                .for_each(|millis| self.stalls.observe(f64::from(millis) / 1000.0));
        }
    }
}

fn describe(site: &Site, registry: &mut Registry) {
    let mut gauge = |name: &str, help: &str| {
        let family = Family::<Labels, Gauge>::default();
        registry.register(name, help, family.clone());
        family
    };
    let jobs = gauge("jobs", "This site's Jobs");
    let stalled = gauge("jobs_stalled", "Unfinished Jobs that cannot go on");
    let failing = gauge("jobs_checkpoints_failing", "Jobs whose checkpoints fail")
        .get_or_create_owned(&vec![]);
    let phases = [
        Phase::Pending,
        Phase::Queued,
        Phase::Running,
        Phase::Suspended,
        Phase::Succeeded,
        Phase::Failed,
    ];
    let phases =
        phases.map(|phase| jobs.get_or_create_owned(&vec![("phase", format!("{phase:?}"))]));
    site.origin.each_status(|status| {
        phases[status.phase as usize].inc();
        failing.inc_by(status.holding(ConditionKind::CheckpointsFailing).is_some().into());
        if let Some(stall) =
            status.holding(ConditionKind::Stalled).filter(|_| status.phase != Phase::Failed)
        {
            stalled.get_or_create(&vec![("reason", stall.reason.clone())]).inc();
        }
    });
    let of_clusters = [
        gauge("subsystem_ready", "1 if the cluster takes jobs"),
        gauge("subsystem_cordoned", "1 if it is closed on purpose"),
        gauge("subsystem_nodes", "Its working nodes"),
        gauge("subsystem_idle_nodes", "Its nodes with nothing on them"),
        gauge("subsystem_queued_jobs", "Everyone's jobs in its queue"),
    ];
    for (name, known) in &site.federation.read().subsystems {
        let (status, ready) = (&known.status, known.status.conditions.first());
        let is_shut = ready.is_some_and(|it| ["Cordoned", "Draining"].contains(&&*it.reason));
        let figures = [
            ready.is_some_and(|it| it.status == Truth::True).into(),
            is_shut.into(),
            status.nodes,
            status.idle_nodes,
            status.queued_jobs,
        ];
        for (family, figure) in of_clusters.iter().zip(figures) {
            family.get_or_create(&vec![("subsystem", name.to_string())]).set(figure.into());
        }
    }
    if let Ok(space) = rustix::fs::statvfs(&site.settings.store) {
        gauge("store_size_bytes", "The size of the store's volume")
            .get_or_create(&vec![])
            .set((space.f_blocks * space.f_frsize) as i64);
        gauge("store_free_bytes", "The room that is left on it")
            .get_or_create(&vec![])
            .set((space.f_bavail * space.f_frsize) as i64);
    }
    let Counts { attempts, finished, checkpoints, stalls, failed_writes } = &site.counts;
    registry.register("attempts_ended", "Attempts, by how they ended", attempts.clone());
    registry.register(
        "jobs_finished",
        "Jobs and arrays' members that have ended",
        finished.clone(),
    );
    registry.register(
        "checkpoints",
        "Checkpoints that have reached this site",
        checkpoints.clone(),
    );
    registry.register(
        "checkpoint_stall_seconds",
        "How long each kept its job from its work",
        stalls.clone(),
    );
    registry.register(
        "status_writes_failed",
        "Writes of a Job's status that the apiserver did not take",
        failed_writes.clone(),
    );
}

/// A standby says only that it is one.
pub fn text(site: Option<&Site>) -> String {
    let (mut registry, leads, mut text) =
        (Registry::with_prefix("decentsched"), Gauge::<i64>::default(), String::new());
    leads.set(site.is_some_and(|site| site.election.is_leader()).into());
    registry.register("leader", "1 if this replica leads", leads);
    site.into_iter().for_each(|site| describe(site, &mut registry));
    let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
    text
}
