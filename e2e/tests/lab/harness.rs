//! Labs for tests to borrow, and the things that many tests do with one.

pub use crate::ledger::Ledger;
pub use decent_e2e::*;
pub use decent_model::{ConditionKind::*, Ending, Failure, JobStatus, Phase};
pub use serde_json::{Value, json};
pub use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use decent_crds::Job;
use decent_model::{Attempt, ConditionKind};
use std::{
    ops::Deref,
    os::unix::fs::PermissionsExt,
    sync::{Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard},
};

/// The lab's default.
pub const LEASE: Duration = Duration::from_secs(10);

/// Labs of three Slurm sites that no test is using.
static SPARE: Mutex<Vec<Lab>> = Mutex::new(Vec::new());
static MACHINE: RwLock<()> = RwLock::new(());

pub struct Borrowed {
    lab: Option<Lab>,
    reusable: bool,
    _turn: (Option<RwLockReadGuard<'static, ()>>, Option<RwLockWriteGuard<'static, ()>>),
}

fn borrow(options: Option<&str>, alone: bool, dmtcp: bool) -> Borrowed {
    let turn = (
        (!alone).then(|| MACHINE.read().unwrap_or_else(PoisonError::into_inner)),
        alone.then(|| MACHINE.write().unwrap_or_else(PoisonError::into_inner)),
    );
    let spare = options
        .is_none()
        .then(|| SPARE.lock().unwrap().extract_if(.., |lab| lab.has_dmtcp == dmtcp).next());
    let spare = spare.flatten();
    Borrowed {
        lab: Some(spare.unwrap_or_else(|| {
            Lab::up_with(options.unwrap_or(if dmtcp { "--sites 2" } else { "" }), dmtcp)
        })),
        reusable: options.is_none(),
        _turn: turn,
    }
}

/// Three Slurm sites. Faults are undone afterwards, but changes of configuration are not.
pub fn lab() -> Borrowed {
    borrow(None, false, false)
}

/// The same, with no other test running, for one that loads the machine or bounds a time.
pub fn lab_alone() -> Borrowed {
    borrow(None, true, false)
}

/// A lab that no later test will use.
pub fn own_lab(options: &str) -> Borrowed {
    borrow(Some(options), false, false)
}

/// Two sites, whose agents have tested DMTCP, with no other test running. With options, it is not reused.
pub fn dmtcp_lab(options: Option<&str>) -> Borrowed {
    let lab = borrow(options, true, true);
    for site in lab.sites() {
        until("the agent's own doctor", || !engines(&lab, site).ends_with("Files"));
        assert_says(&engines(&lab, site), "Files DMTCP DMTCP/multi-node DMTCP/OpenMPI DMTCP/MPICH");
    }
    lab
}

/// What site a knows that a Subsystem offers.
pub fn engines(lab: &Lab, subsystem: &str) -> String {
    lab.kubectl("a", &format!("get subsystem {subsystem} -o jsonpath={{.status.engines[*]}}"))
}

pub fn set_profile(lab: &Lab, part: &str, value: Value) {
    lab.patch("a", "subsystem/a", json!({"profile": {part: value}})).unwrap();
    until("the agent to have the profile", || {
        let saved = fs::read_to_string(lab.dir.join("a/home/.decentsched/profile.json"));
        let saved: Value = serde_json::from_str(&saved.unwrap_or_default()).unwrap_or_default();
        let held = &saved[1][part];
        value.as_object().map_or(*held == value, |fields| {
            fields.iter().all(|(name, value)| held[name] == *value)
        })
    });
}

/// The directory of a job's latest attempt.
pub fn run_dir(lab: &Lab, job: &str) -> PathBuf {
    let Job { metadata, status, .. } = RUNTIME.block_on(lab.jobs("a").get(job)).unwrap();
    let Attempt { subsystem, placement, run, .. } = status.unwrap().attempts.pop().unwrap();
    lab.dir.join(format!(
        "{subsystem}/home/.decentsched/jobs/a_{}_0_{placement}/{run}",
        metadata.uid.unwrap()
    ))
}

/// Waits until the origin holds a checkpoint that the job's latest attempt has taken since now.
#[track_caller]
pub fn await_checkpoint(lab: &Lab, job: &str) -> JobStatus {
    let before = lab.status("a", job).map_or(0, |status| status.generations);
    lab.await_status("a", job, |status| {
        let (saved, latest) =
            (status.checkpoint.as_ref(), status.attempts.last().filter(|it| it.reason.is_none()));
        saved.zip(latest).is_some_and(|(saved, latest)| {
            saved.number > before && (saved.placement, saved.run) == (latest.placement, latest.run)
        })
    })
}

/// Lets jobs of the partition `urgent` take the nodes of others, after a time of grace.
pub fn allow_preemption(lab: &Lab) {
    let lines = "PreemptType=preempt/partition_prio\nPreemptMode=CANCEL\nPartitionName=urgent Nodes=ALL PriorityTier=9";
    lab.shell(
        "a",
        &format!(
            "sed -i '/^PartitionName/s/$/ GraceTime=60/' $SLURM_CONF; echo -e '{lines}' >>$SLURM_CONF"
        ),
    );
    lab.ctl("kill-slurmctld a");
    lab.ctl("start a");
}

impl Deref for Borrowed {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        self.lab.as_ref().unwrap()
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        let Some(lab) = self.lab.take().filter(|_| self.reusable && !std::thread::panicking())
        else {
            return;
        };
        lab.ctl("heal");
        for site in lab.sites() {
            let _ = fs::remove_dir_all(lab.dir.join(site).join("bin"));
            lab.ctl(&format!("start {site}"));
            RUNTIME
                .block_on(
                    lab.jobs(site).delete_collection(&Default::default(), &Default::default()),
                )
                .unwrap();
        }
        for site in lab.sites() {
            lab.shell(site, "scancel --name=local-user");
            lab.kubectl(site, "delete configmaps --all");
            // Every test thereby shows that deleting its jobs leaves nothing on any cluster.
            until("the cluster to be clean", || {
                held_placements(&lab, site) == 0 && lab.shell(site, "squeue -h").is_empty()
            });
        }
        for site in lab.sites() {
            submit(&lab, site, json!({"script": "true", "placement": on(&[site])}));
        }
        for site in lab.sites() {
            lab.await_phase("a", site, Phase::Succeeded);
            RUNTIME.block_on(lab.jobs("a").delete(site, &Default::default())).unwrap();
        }
        until("the probes to be cleared away", || {
            lab.sites().all(|site| held_placements(&lab, site) == 0)
        });
        SPARE.lock().unwrap().push(lab);
    }
}

pub fn held_placements(lab: &Lab, site: &str) -> usize {
    fs::read_dir(lab.dir.join(site).join("home/.decentsched/journal")).unwrap().count()
}

pub fn on(subsystems: &[&str]) -> Value {
    json!({"subsystems": subsystems})
}

/// Applies a job at site a.
pub fn submit(lab: &Lab, name: &str, spec: Value) {
    lab.apply("a", &job(name, spec));
}

/// Runs `decent` at site a, with words that may hold spaces and with text on its input.
pub fn decent_with(lab: &Lab, words: &[&str], input: &str) -> Result<String, String> {
    output(lab.decent_command("a").args(words), input)
}

/// Starts a job from a on one cluster, and then lets it move to others.
pub fn start_on(lab: &Lab, name: &str, mut spec: Value, first: &str, later: &[&str]) -> JobStatus {
    spec["placement"] = on(&[first]);
    submit(lab, name, spec);
    let running = lab.await_phase("a", name, Phase::Running);
    lab.patch("a", &format!("djob/{name}"), json!({"placement": on(&[&[first], later].concat())}))
        .unwrap();
    running
}

/// An ordinary Slurm user takes whole nodes. Returns the job's id once the site's agent has seen that.
pub fn occupy(lab: &Lab, site: &str, nodes: u32) -> String {
    let id = lab.shell(site, &format!("sbatch --parsable -J local-user --exclusive -N {nodes} -t 1-0 -o /dev/null --wrap 'sleep 1d'"));
    until("the local user's job to start", || {
        lab.shell(site, &format!("squeue -h -o %T -j {id}")) == "RUNNING\n"
    });
    let surveys =
        || fs::read(lab.dir.join(site).join("bin/surveys")).map_or(0, |calls| calls.len());
    let before = surveys();
    wrap(lab, site, "sinfo", "echo >>$HERE/surveys; exec $REAL \"$@\"");
    until("a whole survey", || surveys() >= before + 2);
    id.trim().to_owned()
}

/// Creates a Checkpoint with the job's own name.
pub fn request_checkpoint(lab: &Lab, job: &str) {
    let (metadata, spec) = (json!({"name": job}), json!({"job": job}));
    lab.apply("a", &json!({"apiVersion": decent_crds::API_VERSION, "kind": "Checkpoint", "metadata": metadata, "spec": spec}));
}

pub fn restart_operator(lab: &Lab, site: &str, option: &str) {
    fs::write(lab.dir.join(site).join("operator.options"), option).unwrap();
    lab.ctl(&format!("kill-operator {site}"));
    lab.ctl(&format!("start {site}"));
}

pub const AS_NOBODY: &str = "setpriv --reuid nobody --regid nogroup --clear-groups";

/// Gives site a's jobs to a second agent, which runs as `nobody` in the directory `a/guest`.
pub fn agent_without_root(lab: &Lab) {
    let (dir, built) = (lab.dir.join("a/guest"), binaries());
    let token = lab.shell("a", "decent-operator invite a --agent guest --address 127.0.0.1:7443");
    let (dir, built) = (dir.display(), built.display());
    lab.shell("a", &format!("chmod go+rx ~/.. ~/../..; install -d -o nobody {dir}; install {built}/decent-agent {dir}"));
    let agent = format!("cd {dir}; HOME={dir} {AS_NOBODY}");
    lab.shell("a", &format!("{agent} ./decent-agent enrol <<<{token}"));
    lab.shell(
        "a",
        &format!("{agent} setsid -f ./decent-agent run --poll 1s >>log 2>&1 </dev/null"),
    );
    let tenants = json!([{"site": "a", "namespaces": ["default"], "agent": "guest"}]);
    lab.patch("a", "subsystem/a", json!({"tenants": tenants})).unwrap();
}

/// The same, once that agent has tested DMTCP.
pub fn dmtcp_without_root(lab: &Lab) {
    lab.shell("a", "install -d -m 1777 ~/../scratch");
    agent_without_root(lab);
    until("the second agent's doctor", || {
        lab.dir.join("a/guest/.decentsched/doctor.json").exists()
    });
}

/// The nodes of a job's latest attempt, head first.
pub fn nodes_of(lab: &Lab, status: &JobStatus) -> Vec<String> {
    let attempt = status.attempts.last().unwrap();
    let line = format!(
        "scontrol show hostnames $(squeue -h -o %N -j {})",
        attempt.native_id.as_ref().unwrap()
    );
    lab.shell(&attempt.subsystem, &line).lines().map(String::from).collect()
}

/// Puts a script in front of one of a site's Slurm commands. `$REAL` is the command itself.
pub fn wrap(lab: &Lab, site: &str, command: &str, script: &str) {
    let bin = lab.dir.join(site).join("bin");
    fs::create_dir_all(&bin).unwrap();
    fs::write(
        bin.join("text"),
        format!("#!/bin/bash\nREAL=/usr/bin/{command}\nHERE={}\n{script}\n", bin.display()),
    )
    .unwrap();
    // A copy by another process cannot be left open for writing by a fork of this one.
    lab.shell(site, &format!("cd {}; install text {command}", bin.display()));
    assert!(fs::metadata(bin.join(command)).unwrap().permissions().mode() & 0o100 != 0);
}

/// Deletes a job's guest at the site that runs it.
pub fn evict(lab: &Lab, site: &str, job: &str) {
    let find = || {
        lab.kubectl(site, "get djobs -A -o name")
            .lines()
            .find(|name| name.contains(job))
            .map(String::from)
    };
    lab.kubectl(site, &format!("delete -n decentsched-guests {}", eventually("the guest", find)));
}

pub fn endings(status: &JobStatus) -> Vec<Ending> {
    status.attempts.iter().filter_map(|attempt| attempt.reason).collect()
}

pub fn clusters(status: &JobStatus) -> Vec<&str> {
    status.attempts.iter().map(|attempt| &*attempt.subsystem).collect()
}

pub fn reason(status: &JobStatus, kind: ConditionKind) -> Option<&str> {
    status.holding(kind).map(|condition| condition.reason.as_str())
}

pub fn read(dir: impl AsRef<Path>, file: &str) -> String {
    fs::read_to_string(dir.as_ref().join(file)).unwrap_or_else(|error| panic!("{file}: {error}"))
}

pub fn files(dir: impl AsRef<Path>) -> Vec<String> {
    let mut names: Vec<_> = fs::read_dir(&dir)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().to_string_lossy().into_owned())
        .collect();
    names.sort();
    names
}

#[track_caller]
pub fn assert_says(text: &str, words: &str) {
    let flat = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(flat.contains(words), "{words:?} is not in:\n{text}");
}

pub fn signal(pid: i32, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_raw(pid).unwrap(), signal).unwrap();
}
