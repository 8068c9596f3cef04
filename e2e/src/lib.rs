//! Driving `e2e/lab` from tests and benchmarks. Anything unexpected panics, with the evidence.

mod servers;

use decent_crds::Job;
use decent_model::{JobStatus, Phase};
use kube::{
    Api, Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::{Value, json};
use std::{
    collections::HashMap,
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

/// How long anything may take. It bounds a failure, and measures nothing.
const PATIENCE: Duration = Duration::from_secs(100);

/// Where these were on PATH when this was built, or else empty.
pub const DMTCP_BIN: &str = env!("DMTCP_BIN");
pub const MANA_BIN: &str = env!("MANA_BIN");

const PBS_BINS: [&str; 2] = [env!("TORQUE_BIN"), env!("OPENPBS_BIN")];

pub static RUNTIME: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

pub fn repo() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Where this program's own build put the product's binaries.
pub fn binaries() -> PathBuf {
    let me = std::env::current_exe().unwrap();
    me.ancestors().skip(1).find(|dir| !dir.ends_with("deps")).unwrap().to_owned()
}

/// Waits until `look` finds something.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// A command's standard output if it succeeds, and its standard error if not.
pub fn output(command: &mut Command, input: &str) -> Result<String, String> {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let done = child.wait_with_output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    if done.status.success() { Ok(text(&done.stdout)) } else { Err(text(&done.stderr)) }
}

/// A Job in the namespace `default`. It has one node for an hour, unless the spec says otherwise.
pub fn job(name: &str, mut spec: Value) -> Value {
    spec.as_object_mut()
        .unwrap()
        .entry("shapes")
        .or_insert(json!([{"nodes": 1, "walltime": "1h"}]));
    json!({"apiVersion": decent_crds::API_VERSION, "kind": "Job", "metadata": {"name": name}, "spec": spec})
}

pub struct Lab {
    pub dir: PathBuf,
    pub has_dmtcp: bool,
    programs: PathBuf,
    clients: HashMap<String, Client>,
}

impl Lab {
    /// The lab goes down when this value is dropped or this process dies.
    pub fn up(options: &str) -> Self {
        Self::up_with(options, false)
    }

    /// Agents that find DMTCP test it, with jobs that other tests do not expect. So it is on the
    /// lab's PATH only if asked for.
    pub fn up_with(options: &str, has_dmtcp: bool) -> Self {
        Self::start(binaries(), options, has_dmtcp)
    }

    /// With the product's programs from this directory.
    pub fn up_from(programs: &Path, options: &str) -> Self {
        Self::start(programs.into(), options, false)
    }

    fn start(programs: PathBuf, options: &str, has_dmtcp: bool) -> Self {
        let dir = tempfile::Builder::new().prefix("lab").tempdir().unwrap().keep();
        let mut lab = Self { dir, has_dmtcp, programs, clients: HashMap::new() };
        lab.ctl(&format!("up --owner {} {options}", std::process::id()));
        for site in ('a'..='z').map(String::from) {
            if lab.kubeconfig(&site).exists() {
                lab.clients.insert(site.clone(), lab.connect(&site));
            }
        }
        lab
    }

    /// A client that shares no connection with another.
    pub fn connect(&self, site: &str) -> Client {
        let file = Kubeconfig::read_from(self.kubeconfig(site)).unwrap();
        let connect = async {
            let mut config =
                Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
            config.default_retry = false;
            Client::try_from(config).unwrap()
        };
        RUNTIME.block_on(connect)
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(repo().join("e2e/lab"));
        let path = std::env::var_os("PATH").unwrap_or_default();
        let others = std::env::split_paths(&path)
            .filter(|dir| !["dmtcp_launch", "mana_launch"].iter().any(|it| dir.join(it).exists()));
        let dmtcp = self.has_dmtcp.then(|| PathBuf::from(DMTCP_BIN));
        command.env(
            "PATH",
            std::env::join_paths(
                dmtcp
                    .into_iter()
                    .chain(others)
                    .chain(PBS_BINS.iter().filter(|dir| !dir.is_empty()).map(PathBuf::from)),
            )
            .unwrap(),
        );
        command.env("DECENT_BIN", &self.programs).arg("--dir").arg(&self.dir);
        command
    }

    /// One of the lab's own commands, such as `kill-site b`.
    #[track_caller]
    pub fn ctl(&self, words: &str) -> String {
        output(self.command().args(words.split_whitespace()), "")
            .unwrap_or_else(|error| panic!("lab {words}: {error}"))
    }

    /// A line of shell on a login node, or on a compute node.
    pub fn try_shell(&self, place: &str, line: &str) -> Result<String, String> {
        output(self.command().args(["run", place, "bash", "-ec", line]), "")
    }

    #[track_caller]
    pub fn shell(&self, place: &str, line: &str) -> String {
        self.try_shell(place, line).unwrap_or_else(|error| panic!("{line}: {error}"))
    }

    pub fn sites(&self) -> impl Iterator<Item = &str> {
        self.clients.keys().map(String::as_str)
    }

    pub fn client(&self, site: &str) -> Client {
        self.clients[site].clone()
    }

    pub fn kubeconfig(&self, site: &str) -> PathBuf {
        self.dir.join(format!("{site}.kubeconfig"))
    }

    /// The host's pid for one of a site's daemons.
    pub fn pid(&self, site: &str, daemon: &str) -> i32 {
        fs::read_to_string(self.dir.join(format!("{site}/{daemon}.pid")))
            .unwrap()
            .trim()
            .parse()
            .unwrap()
    }

    pub fn try_kubectl(&self, site: &str, words: &[&str], input: &str) -> Result<String, String> {
        let mut kubectl = Command::new(repo().join(".tools/kubernetes/bin/kubectl"));
        kubectl
            .env("KUBECONFIG", self.kubeconfig(site))
            .env("KUBECACHEDIR", self.dir.join(site).join("kube/cache"));
        output(kubectl.args(words), input)
    }

    #[track_caller]
    pub fn kubectl(&self, site: &str, words: &str) -> String {
        let split: Vec<&str> = words.split_whitespace().collect();
        self.try_kubectl(site, &split, "")
            .unwrap_or_else(|error| panic!("kubectl {words}: {error}"))
    }

    pub fn try_apply(&self, site: &str, object: &Value) -> Result<String, String> {
        self.try_kubectl(site, &["apply", "--server-side", "-f", "-"], &object.to_string())
    }

    #[track_caller]
    pub fn apply(&self, site: &str, object: &Value) {
        self.try_apply(site, object).unwrap();
    }

    /// Merges into the spec of an object such as `djob/water`.
    pub fn patch(&self, site: &str, object: &str, spec: Value) -> Result<String, String> {
        self.try_kubectl(
            site,
            &["patch", object, "--type=merge", "-p", &json!({"spec": spec}).to_string()],
            "",
        )
    }

    pub fn decent_command(&self, site: &str) -> Command {
        let mut command = Command::new(self.programs.join("decent"));
        command.env("KUBECONFIG", self.kubeconfig(site));
        command
    }

    pub fn decent(&self, site: &str, words: &str) -> Result<String, String> {
        output(self.decent_command(site).args(words.split_whitespace()), "")
    }

    /// Runs `decent get`, and returns the directory.
    #[track_caller]
    pub fn outputs(&self, site: &str, job: &str) -> tempfile::TempDir {
        let dir = tempfile::tempdir().unwrap();
        self.decent(site, &format!("get {job} {}", dir.path().display())).unwrap();
        dir
    }

    pub fn jobs(&self, site: &str) -> Api<Job> {
        Api::default_namespaced(self.client(site))
    }

    pub fn status(&self, site: &str, job: &str) -> Option<JobStatus> {
        RUNTIME.block_on(self.jobs(site).get(job)).ok()?.status
    }

    /// Fails at once if the job ends without `holds` being true.
    #[track_caller]
    pub fn await_status(
        &self,
        site: &str,
        job: &str,
        holds: impl Fn(&JobStatus) -> bool,
    ) -> JobStatus {
        let caller = std::panic::Location::caller();
        eventually(&format!("{job} at {caller}"), || {
            let Job { metadata, status, .. } = RUNTIME.block_on(self.jobs(site).get(job)).ok()?;
            let status =
                status.filter(|status| Some(status.observed_generation) == metadata.generation)?;
            assert!(
                holds(&status) || !status.phase.is_final(),
                "{job} has ended, at {caller}: {}",
                json!(status)
            );
            holds(&status).then_some(status)
        })
    }

    #[track_caller]
    pub fn await_phase(&self, site: &str, job: &str, phase: Phase) -> JobStatus {
        self.await_status(site, job, |status| status.phase == phase)
    }

    fn show_evidence(&self) {
        for site in self.sites() {
            for daemon in ["operator", "agent"] {
                let log = fs::read_to_string(self.dir.join(format!("{site}/{daemon}.log")))
                    .unwrap_or_default();
                let lines: Vec<&str> = log.lines().collect();
                eprintln!(
                    "--- {daemon} of {site}\n{}",
                    lines[lines.len().saturating_sub(5)..].join("\n")
                );
            }
            let list = async {
                tokio::time::timeout(
                    Duration::from_secs(3),
                    self.jobs(site).list(&Default::default()),
                )
                .await
            };
            let jobs = RUNTIME.block_on(list).into_iter().flatten().flatten();
            for job in jobs
                .filter(|job| {
                    job.status.as_ref().is_none_or(|status| status.phase != Phase::Succeeded)
                })
                .take(8)
            {
                let name = job.metadata.name.unwrap_or_default();
                let log = self.decent(site, &format!("logs {name}")).unwrap_or_default();
                let tail = &log[log.ceil_char_boundary(log.len().saturating_sub(1500))..];
                eprintln!("--- {name} at {site}: {}\n{tail}", json!(job.status));
            }
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if thread::panicking() {
            self.show_evidence();
        }
        let _ = self.command().arg("down").status();
        let _ = fs::remove_dir_all(&self.dir);
    }
}
