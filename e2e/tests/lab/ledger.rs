//! Jobs that keep their own record of when and where they ran, outside the product's sight. All
//! of a lab's nodes share one clock, so the record shows whether two ever ran at once.

use serde_json::{Value, json};
use std::{
    fs,
    path::PathBuf,
    time::{SystemTime, UNIX_EPOCH},
};

pub struct Ledger(tempfile::TempDir);

#[derive(Clone, Debug)]
pub struct Line {
    pub time: f64,
    pub cluster: String,
    pub placement: u32,
    pub run: u32,
    pub node: String,
    pub step: u32,
}

/// Counts in a file, and writes a line for each step. It forks only to sleep.
const COUNTER: &str = r#"step=0; [[ ! -f count ]] || step=$(<count)
until ((STEPS && step >= STEPS)) || [[ -e $LEDGER.finish ]]; do
  echo "$EPOCHREALTIME $DECENT_SUBSYSTEM $DECENT_ATTEMPT ${SLURMD_NODENAME:-local} $((++step))" >>"$LEDGER"
  if [[ ${SLURM_PROCID:-0} == 0 ]] && ((step % 5 == 0)); then echo $step >count; decent-ckpt commit; fi
  sleep 0.2
done
[[ ${SLURM_PROCID:-0} != 0 ]] || echo "$DECENT_ATTEMPT $step" >result"#;

pub fn clock() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

impl Ledger {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, job: &str) -> PathBuf {
        self.0.path().join(job)
    }

    /// A job that runs on each of its nodes, for so many steps or, with 0, until told to finish.
    pub fn counter(&self, job: &str, nodes: u32, steps: u32) -> Value {
        let env = [
            ("LEDGER", self.path(job).display().to_string()),
            ("STEPS", steps.to_string()),
            ("COUNTER", COUNTER.into()),
        ];
        json!({
            "script": if nodes == 1 { COUNTER } else { "srun --mpi=none bash -c \"$COUNTER\"" },
            "env": env.map(|(name, value)| json!({"name": name, "value": value})),
            "shapes": [{"nodes": nodes, "walltime": "1h"}],
            "checkpoint": {},
        })
    }

    pub fn finish(&self, job: &str) {
        fs::write(self.path(&format!("{job}.finish")), "").unwrap();
    }

    pub fn lines(&self, job: &str) -> Vec<Line> {
        let parse = |line: &str| {
            let [time, cluster, attempt, node, step] = line.split(' ').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let (placement, run) = attempt.split_once('.')?;
            let (placement, run, step) =
                (placement.parse().ok()?, run.parse().ok()?, step.parse().ok()?);
            Some(Line {
                time: time.parse().ok()?,
                cluster: cluster.into(),
                placement,
                run,
                node: node.into(),
                step,
            })
        };
        fs::read_to_string(self.path(job)).unwrap_or_default().lines().filter_map(parse).collect()
    }

    /// The seconds since the job last took a step anywhere.
    pub fn idle(&self, job: &str) -> f64 {
        self.lines(job).last().map_or(0.0, |line| clock() - line.time)
    }

    pub fn await_step(&self, job: &str) {
        let since = clock();
        decent_e2e::until("the job to take a step", || {
            self.lines(job).last().is_some_and(|line| line.time > since)
        });
    }

    /// The longest that the job went without a step.
    pub fn longest_gap(&self, job: &str) -> f64 {
        self.lines(job).windows(2).map(|pair| pair[1].time - pair[0].time).fold(0.0, f64::max)
    }

    /// No placement takes a step once a later one has.
    #[track_caller]
    pub fn assert_never_doubled(&self, job: &str) {
        let mut lines = self.lines(job);
        lines.sort_by(|a, b| a.time.total_cmp(&b.time));
        for pair in lines.windows(2) {
            assert!(
                pair[0].placement <= pair[1].placement,
                "{job} ran on two clusters at once: {pair:?}"
            );
        }
    }
}
