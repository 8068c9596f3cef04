//! Faults in and around DMTCP's checkpoints. None may lose a verified one, or hang the job.

use crate::{dmtcp::under_dmtcp, harness::*};

/// Counts in memory and into a file on each of its nodes, until the file `go` appears.
const COUNT: &str = r#"echo began; srun --mpi=none --ntasks-per-node=1 /usr/bin/python3 -c '
import os, time
ballast, out, step = os.urandom(int(os.environ.get("BALLAST", 1)) << 20), open("count." + os.environ["SLURM_PROCID"], "w"), 0
while not os.path.exists("go"):
    print(step := step + 1, file=out, flush=True)
    time.sleep(0.05)'"#;

/// Ends the job, and checks that no step is missing or there twice.
#[track_caller]
fn finish(lab: &Lab, job: &str) -> JobStatus {
    await_checkpoint(lab, job);
    fs::write(run_dir(lab, job).join("work/go"), "").unwrap();
    let (status, outputs) = (lab.await_phase("a", job, Phase::Succeeded), lab.outputs("a", job));
    for file in files(&outputs).iter().filter(|name| name.starts_with("count")) {
        let steps: Vec<usize> =
            read(&outputs, file).lines().map(|line| line.parse().unwrap()).collect();
        assert!(steps.len() > 10 && steps.iter().copied().eq(1..=steps.len()), "{file}: {steps:?}");
    }
    assert_eq!(lab.decent("a", &format!("logs {job}")).unwrap().matches("began").count(), 1);
    status
}

#[test]
#[cfg_attr(not(dmtcp), ignore = "dmtcp_launch is not on PATH")]
fn a_death_or_a_hang_in_mid_checkpoint_costs_only_the_work_since_the_last() {
    let lab = dmtcp_lab(None);
    let mut spec = under_dmtcp(COUNT, 2);
    (spec["env"], spec["checkpoint"]["stopTimeout"]) =
        (json!([{"name": "BALLAST", "value": "200"}]), "8s".into());
    start_on(&lab, "torn", spec, "a", &[]);
    let writing = "until compgen -G '/dev/shm/decent.*/group*/images/*python*.temp' >/dev/null; do sleep 0.002; done";
    let python = "$(grep -l /python3 /proc/[0-9]*/maps | cut -d/ -f3)";
    let faults = [
        (1, format!("kill -KILL {python}")),
        (1, format!("kill -STOP {python}")),
        (0, "kill -KILL $(pgrep dmtcp_coor)".into()),
        (0, "kill -KILL $(pgrep -f '^[^ ]*decent-ckpt run')".into()),
    ];
    for (done, (node, fault)) in faults.into_iter().enumerate() {
        let status = await_checkpoint(&lab, "torn");
        lab.shell(&nodes_of(&lab, &status)[node], &format!("{writing}; {fault}"));
        lab.await_status("a", "torn", |status| status.attempts.len() == done + 2);
    }
    let status = finish(&lab, "torn");
    let failed = Ending::EngineFailed;
    assert_eq!(
        (endings(&status), status.retries),
        (vec![failed, failed, failed, Ending::Interrupted, Ending::Succeeded], 0)
    );
}

#[test]
#[cfg_attr(not(dmtcp), ignore = "dmtcp_launch is not on PATH")]
fn a_launch_whose_daemon_crashes_is_tried_again() {
    let (lab, outside) = (dmtcp_lab(Some("--sites 1 --nodes 2")), tempfile::tempdir().unwrap());
    let (mark, hook) = (outside.path().join("crashed"), outside.path().join("hook"));
    let once =
        format!("[[ $(hostname) == a2 ]] && mkdir {} 2>/dev/null && kill -SEGV $$", mark.display());
    fs::write(&hook, once).unwrap();
    let script = format!("BASH_ENV={} mpiexec.hydra -n 4 hostname | sort", hook.display());
    submit(&lab, "unlucky", under_dmtcp(&script, 2));
    let status = lab.await_phase("a", "unlucky", Phase::Succeeded);
    assert_eq!(endings(&status), [Ending::EngineFailed, Ending::Succeeded]);
    assert_eq!(lab.decent("a", "logs unlucky").unwrap(), "a1\na1\na2\na2\n");
}

#[test]
#[cfg_attr(not(dmtcp), ignore = "dmtcp_launch is not on PATH")]
fn with_no_room_for_images_the_checkpoint_is_skipped_and_the_job_runs_on() {
    let lab = dmtcp_lab(Some("--sites 1 --nodes 2 --backend local"));
    lab.shell("a", "for dir in ~/.decentsched/jobs ~/../scratch; do mount --mkdir -t tmpfs -o size=2g tmpfs $dir; done");
    submit(&lab, "cramped", under_dmtcp(&COUNT.replace("srun", "$DECENT_MPIRUN"), 1));
    await_checkpoint(&lab, "cramped");
    lab.shell("a", "cd ~/.decentsched/jobs; fallocate -l $(($(df --output=avail . | tail -1) - 90000))K filler");
    let status =
        lab.await_status("a", "cramped", |status| status.holding(CheckpointsFailing).is_some());
    assert_says(&status.holding(CheckpointsFailing).unwrap().message, "has no room for");
    lab.shell("a", "rm ~/.decentsched/jobs/filler");
    await_checkpoint(&lab, "cramped");
    lab.shell("a", "cd ~/.decentsched/jobs/*/1/work; touch go");
    assert_eq!(endings(&lab.await_phase("a", "cramped", Phase::Succeeded)), [Ending::Succeeded]);
}

#[test]
#[cfg_attr(not(dmtcp), ignore = "dmtcp_launch is not on PATH")]
fn a_job_outlasts_the_queues_limit_a_pause_and_preemption_and_repeats_no_step() {
    let lab = dmtcp_lab(Some("--sites 1 --nodes 2"));
    allow_preemption(&lab);
    set_profile(&lab, "limits", json!({"maxWalltime": "12s"}));
    // Work that was done twice would show in the log, which is never rolled back.
    let mut spec = under_dmtcp(
        &COUNT.replace(
            "    time.sleep",
            "    out.name == \"count.1\" and print(step, flush=True)\n    time.sleep",
        ),
        2,
    );
    (spec["checkpoint"], spec["failover"], spec["retries"]) =
        (json!({"engine": "DMTCP"}), "Automatic".into(), 0.into());
    submit(&lab, "long", spec);
    lab.await_status("a", "long", |status| {
        status.attempts.len() == 2 && status.phase == Phase::Running
    });
    set_profile(&lab, "limits", json!({"maxWalltime": "1h"}));
    let steps = || fs::read_to_string(run_dir(&lab, "long").join("log")).unwrap_or_default().len();
    lab.await_status("a", "long", |status| {
        status.attempts.len() == 3 && status.phase == Phase::Running
    });
    until("it to run", || steps() > 0);

    lab.ctl("kill-operator a");
    until("the pause", || read(run_dir(&lab, "long"), "state.json").contains("\"paused\":true"));
    lab.ctl("start a");
    let before = steps();
    until("it to go on", || steps() > before + 20);

    lab.shell("a", "sbatch -p urgent --exclusive -N2 -o /dev/null --wrap true");
    lab.await_status("a", "long", |status| {
        status.attempts.len() == 4 && status.phase == Phase::Running
    });
    until("it to run", || steps() > 0);
    fs::write(run_dir(&lab, "long").join("work/go"), "").unwrap();
    let status = lab.await_phase("a", "long", Phase::Succeeded);
    assert_eq!(
        endings(&status),
        [Ending::Walltime, Ending::Walltime, Ending::Interrupted, Ending::Succeeded]
    );
    let steps: Vec<usize> = lab
        .decent("a", "logs long")
        .unwrap()
        .lines()
        .filter_map(|line| line.parse().ok())
        .collect();
    assert!(steps.iter().copied().eq(1..=steps.len()), "{steps:?}");
}

#[test]
#[cfg_attr(not(dmtcp), ignore = "dmtcp_launch is not on PATH")]
fn a_checkpoint_goes_only_where_it_can_be_restored_and_a_damaged_one_falls_back() {
    let (lab, outside) = (dmtcp_lab(Some("--sites 2 --nodes 2")), tempfile::tempdir().unwrap());
    let file = outside.path().join("table");
    fs::write(&file, "kept").unwrap();
    start_on(
        &lab,
        "picky",
        under_dmtcp(&format!("exec 7<{}; {COUNT}", file.display()), 2),
        "a",
        &["b"],
    );
    await_checkpoint(&lab, "picky");
    lab.shell("b", r#"sed -i 's/"kernel":"[^"]*"/"kernel":"2.6"/' ~/.decentsched/doctor.json"#);
    lab.kubectl("b", "wait --for=jsonpath={.status.idleNodes}=2 subsystem/b");
    occupy(&lab, "b", 1);
    assert_says(&lab.decent("a", "migrate picky --to b --wait").unwrap_err(), "its kernel is 2.6");
    lab.decent("a", "migrate picky --to a").unwrap();

    lab.patch("a", "djob/picky", json!({"suspend": true})).unwrap();
    let saved = lab.await_status("a", "picky", |status| status.placement.is_none());
    let [newest, before] = [saved.checkpoint.as_ref().unwrap(), &saved.earlier_checkpoints[0]];
    crate::stores::flip_a_bit(&lab, newest, Some(before), &lab.dir.join("a/store"));
    fs::rename(&file, outside.path().join("away")).unwrap();
    lab.patch("a", "djob/picky", json!({"suspend": false})).unwrap();
    let status =
        lab.await_status("a", "picky", |status| reason(status, Stalled) == Some("Refused"));
    assert_says(
        &status.holding(Stalled).unwrap().message,
        "table open, outside its work directory",
    );
    fs::rename(outside.path().join("away"), &file).unwrap();
    let last = finish(&lab, "picky").attempts.pop().unwrap();
    assert!(
        last.restored_from.unwrap().ends_with(&format!("-{}", before.number))
            && last.passed_over.is_some()
    );
}

#[test]
fn a_job_gets_none_of_the_descriptors_that_its_agent_inherited() {
    let lab = own_lab("--sites 1 --backend local");
    lab.ctl("kill-agent a");
    let (plain, mut leaky) = (lab.command(), std::process::Command::new("bash"));
    leaky.args(["-c", r#"exec "$0" "$@" start a 77</dev/null"#]).arg(plain.get_program());
    leaky.args(plain.get_args()).envs(plain.get_envs().flat_map(|(name, it)| Some((name, it?))));
    output(&mut leaky, "").unwrap();
    lab.shell("a", "test -e /proc/$(pgrep -x decent-agent)/fd/77");
    submit(&lab, "clean", json!({"script": "test ! -e /proc/$$/fd/77"}));
    lab.await_phase("a", "clean", Phase::Succeeded);
}
