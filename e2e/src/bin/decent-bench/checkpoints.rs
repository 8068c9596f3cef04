//! What a checkpoint of a large process costs, beside DMTCP with its defaults. The process times its
//! own stalls, and says when it has gone on.

use crate::{heading, verdict};
use decent_e2e::*;
use serde_json::{Value, json};
use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    time::{SystemTime, UNIX_EPOCH},
};

/// Of the second checkpoint, and a restart from it. Times are in seconds, and sizes in MB.
#[derive(Clone, Copy)]
struct Cost {
    stall: f64,
    sent: f64,
    restart: f64,
    sidecar: f64,
}

fn seconds(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

struct Log(PathBuf);

impl Log {
    fn text(&self) -> String {
        fs::read_to_string(&self.0).unwrap_or_default()
    }

    /// Waits for three more sweeps, and returns how much has been printed.
    fn await_sweeps(&self) -> usize {
        let before = self.text().len();
        patiently("the program to run", || self.text()[before..].matches("sweep").count() >= 3);
        self.text().len()
    }

    /// The length and end of the longest hold since `from`.
    fn longest_hold(&self, from: usize) -> (f64, f64) {
        self.await_sweeps();
        let hold = |line: &str| {
            let (length, end) = line.strip_prefix("held ")?.split_once(' ')?;
            length.parse().ok().zip(end.parse().ok())
        };
        self.text()[from..]
            .lines()
            .filter_map(hold)
            .max_by(|a: &(f64, f64), b| a.0.total_cmp(&b.0))
            .unwrap()
    }
}

/// The largest process takes longer than a test may.
fn patiently(what: &str, mut holds: impl FnMut() -> bool) {
    let began = std::time::Instant::now();
    while !holds() {
        assert!(began.elapsed().as_secs() < 900, "gave up waiting for {what}");
        std::thread::sleep(std::time::Duration::from_millis(200));
    }
}

fn sizes(dir: &Path) -> HashMap<String, u64> {
    let files = decent_store::disk::list(dir).unwrap().into_iter();
    files.filter_map(|(name, path)| Some((name, path.metadata().ok()?.len()))).collect()
}

fn stock(lab: &Lab, program: &str) -> Cost {
    let dir = tempfile::tempdir_in(&lab.dir).unwrap();
    let (log, run) = (Log(dir.path().join("log")), |line: &str| {
        lab.shell("a", &format!("cd {}; {line}", dir.path().display()))
    });
    run(&format!("setsid -f dmtcp_launch {program} >log 2>&1 </dev/null"));
    let mut from = 0;
    for _ in 0..2 {
        from = log.await_sweeps();
        run("dmtcp_command -c");
        patiently("the checkpoint", || {
            log.text()[from..].contains("held") && run("dmtcp_command -s").contains("RUNNING=yes")
        });
    }
    let (stall, _) = log.longest_hold(from);
    let image = sizes(dir.path()).into_iter().find(|(name, _)| name.ends_with(".dmtcp")).unwrap().1;
    run("dmtcp_command -q; sleep 1");
    let began: f64 = run("echo $EPOCHREALTIME; setsid -f dmtcp_restart --new-coordinator -p 7779 *.dmtcp >log 2>&1 </dev/null").trim().parse().unwrap();
    let restart = log.longest_hold(0).1 - began;
    run("dmtcp_command -q; sleep 1");
    Cost { stall, sent: image as f64 / 1e6, restart, sidecar: 0.0 }
}

fn ours(lab: &Lab, name: &str, program: &str, more: Value) -> Cost {
    let mut spec = json!({"script": format!("exec {program}"), "resources": {"memoryPerNode": "12Gi"}, "checkpoint": more});
    (spec["checkpoint"]["engine"], spec["checkpoint"]["interval"]) = ("DMTCP".into(), "1h".into());
    lab.apply("a", &job(name, spec));
    lab.await_phase("a", name, decent_model::Phase::Running);
    let uid = RUNTIME.block_on(lab.jobs("a").get(name)).unwrap().metadata.uid.unwrap();
    let (placement, objects) = (
        lab.dir.join(format!("a/home/.decentsched/jobs/a_{uid}_0_1")),
        lab.dir.join(format!("a/store/jobs/{uid}/objects")),
    );
    let (log, mut from, mut before) = (Log(placement.join("1/log")), 0, HashMap::new());
    for number in 1..=2 {
        (from, before) = (log.await_sweeps(), sizes(&objects));
        let metadata = json!({"name": format!("{name}-{number}")});
        lab.apply("a", &json!({"apiVersion": decent_crds::API_VERSION, "kind": "Checkpoint", "metadata": metadata, "spec": {"job": name}}));
        patiently("the checkpoint", || lab.status("a", name).unwrap().generations == number);
    }
    let sent: u64 = sizes(&objects)
        .into_iter()
        .filter(|(name, _)| !before.contains_key(name))
        .map(|(_, size)| size)
        .sum();
    let peaks = "for pid in $(pgrep -f '^[^ ]*decent-ckpt (run|node|guard)'); do cat /proc/$pid/status; done | awk '/VmHWM/ { sum += $2 } END { print sum }'";
    let memory = || lab.shell("a", peaks).trim().parse::<f64>().unwrap() * 1024.0 / 1e6;
    let ((stall, _), saving) = (log.longest_hold(from), memory());
    lab.shell("a", "kill -KILL $(pgrep dmtcp_coor)");
    let (_, resumed) = Log(placement.join("2/log")).longest_hold(0);
    let restart =
        resumed - seconds(placement.join("2/claimed").metadata().unwrap().modified().unwrap());
    let sidecar = saving.max(memory());
    lab.kubectl("a", &format!("delete djob {name}"));
    patiently("the job to go", || !placement.exists());
    fs::remove_dir_all(objects).unwrap();
    Cost { stall, sent: sent as f64 / 1e6, restart, sidecar }
}

pub fn run() {
    if DMTCP_BIN.is_empty() {
        return println!("SKIPPED checkpoints: dmtcp_launch is not on PATH");
    }
    let lab = Lab::up_with("--sites 1 --backend local", true);
    let fields = lab.dir.join("fields").display().to_string();
    lab.shell("a", &format!("cc -O2 -o {fields} {}/e2e/decks/fields.c -lm", repo().display()));
    until("the doctor", || lab.dir.join("a/home/.decentsched/doctor.json").exists());
    println!("\n{}", lab.shell("a", "dmtcp_launch --version || true").lines().next().unwrap());
    heading("1 GiB | DMTCP's defaults | Ours | Ratio | Aim");
    let mut sidecar: f64 = 0.0;
    for (kind, fewer_bytes) in [("stencil", 1.4), ("slab", 5.0)] {
        let program = format!("{fields} {kind} 1");
        let (stock, disk) = (stock(&lab, &program), ours(&lab, kind, &program, json!({})));
        let memory = ours(&lab, &format!("{kind}-memory"), &program, json!({"memory": "2Gi"}));
        let rows = [
            ("stall on disk, s", stock.stall, disk.stall, 8.0),
            ("stall through memory, s", stock.stall, memory.stall, 15.0),
            ("restart, s", stock.restart, disk.restart, 3.0),
            ("later checkpoint, MB", stock.sent, disk.sent, fewer_bytes),
        ];
        for (what, theirs, ours, aim) in rows {
            println!(
                "| {kind}: {what} | {theirs:.2} | {ours:.2} | {:.1} | {aim}: {} |",
                theirs / ours,
                verdict(theirs / ours >= aim)
            );
        }
        sidecar = sidecar.max(disk.sidecar).max(memory.sidecar);
    }
    let large = ours(&lab, "large", &format!("{fields} slab 10"), json!({}));
    let met = verdict(sidecar.max(large.sidecar) < 150.0);
    println!(
        "\nThe sidecar's peak: {sidecar:.0} MB at 1 GiB, and {:.0} MB at 10 GiB (150: {met}).",
        large.sidecar
    );
    println!(
        "At 10 GiB: a stall of {:.1} s, a restart of {:.1} s, and {:.0} MB sent.",
        large.stall, large.restart, large.sent
    );
}
