//! Stopping a job at a checkpoint for someone's sake: suspending, migrating, draining and preempting.

use crate::harness::*;

/// It saves only when it is asked to.
fn stoppable(ledger: &Ledger, name: &str) -> Value {
    let mut spec = ledger.counter(name, 1, 0);
    let script = spec["script"].as_str().unwrap().replace("((step % 5 == 0))", "false");
    spec["script"] = script.replacen('\n', "\ntrap 'echo $step >count; exit' TERM\n", 1).into();
    spec["checkpoint"] = json!({"stopSignal": "TERM"});
    spec
}

#[track_caller]
fn finish(lab: &Lab, ledger: &Ledger, name: &str) -> JobStatus {
    ledger.await_step(name);
    ledger.finish(name);
    let status = lab.await_phase("a", name, Phase::Succeeded);
    let steps: Vec<u32> = ledger.lines(name).iter().map(|line| line.step).collect();
    assert!(
        steps.iter().copied().eq(1..=steps.len() as u32) && status.retries == 0,
        "{name}: {steps:?}"
    );
    status
}

#[test]
fn a_job_is_suspended_migrated_and_drained_away_and_repeats_no_step() {
    let (lab, ledger) = (lab(), Ledger::new());
    start_on(&lab, "nomad", stoppable(&ledger, "nomad"), "b", &[]);
    start_on(&lab, "settler", json!({"script": "sleep 1h"}), "c", &[]);
    submit(&lab, "unborn", json!({"script": "true", "suspend": true, "placement": on(&["c"])}));
    ledger.await_step("nomad");

    lab.patch("a", "djob/nomad", json!({"suspend": true})).unwrap();
    assert!(lab.await_phase("a", "nomad", Phase::Suspended).conditions.is_empty());
    until("its cluster to be rid of it", || held_placements(&lab, "b") == 0);
    lab.patch("a", "djob/nomad", json!({"suspend": false})).unwrap();
    ledger.await_step("nomad");

    assert_says(&lab.decent("a", "migrate nomad --to z").unwrap_err(), "there is no Subsystem z");
    assert_says(&lab.decent("a", "migrate nomad --to c").unwrap_err(), "does not list c");
    lab.patch("a", "djob/nomad", json!({"placement": on(&["b", "c"])})).unwrap();
    lab.decent("a", "migrate nomad --to c --wait").unwrap();
    ledger.await_step("nomad");

    lab.decent("c", "cordon c").unwrap();
    lab.kubectl("a", "wait --for=condition=Ready=false subsystem/c");
    assert_eq!(lab.status("a", "unborn").unwrap().phase, Phase::Suspended);
    lab.patch("a", "djob/unborn", json!({"suspend": false})).unwrap();
    let status = lab.await_status("a", "unborn", |status| status.holding(Stalled).is_some());
    assert_says(&status.holding(Stalled).unwrap().message, "c: it is cordoned");
    assert_eq!(lab.status("a", "nomad").unwrap().attempts.len(), 3);
    lab.decent("c", "drain c").unwrap();
    lab.await_status("a", "nomad", |status| status.attempts.len() == 4);
    let status =
        lab.await_status("a", "settler", |status| reason(status, Stalled) == Some("NoCheckpoints"));
    assert_eq!((status.phase, status.attempts.len()), (Phase::Running, 1));
    lab.decent("c", "uncordon c").unwrap();
    lab.await_phase("a", "unborn", Phase::Succeeded);

    let status = finish(&lab, &ledger, "nomad");
    assert_eq!(
        (clusters(&status), &endings(&status)[..3]),
        (vec!["b", "b", "c", "b"], &[Ending::Vacated; 3][..])
    );
}

#[test]
fn a_preempted_job_is_saved_in_its_time_of_grace_and_is_not_taken_for_done() {
    let (lab, ledger) = (own_lab("--sites 1 --nodes 1"), Ledger::new());
    allow_preemption(&lab);
    // Slurm signals only steps, so one job hears of it from Slurm and the other from the agent.
    let mut stepped = stoppable(&ledger, "stepped");
    (stepped["env"][2]["value"], stepped["script"]) =
        (stepped["script"].clone(), "srun --mpi=none bash -c \"$COUNTER\"".into());
    submit(&lab, "stepped", stepped);
    submit(&lab, "plain", stoppable(&ledger, "plain"));
    ["stepped", "plain"].iter().for_each(|name| ledger.await_step(name));
    lab.shell("a", "sbatch -p urgent --exclusive -o /dev/null --wrap true");
    for name in ["stepped", "plain"] {
        lab.await_status("a", name, |status| status.attempts.len() == 2);
        assert_eq!(endings(&finish(&lab, &ledger, name)), [Ending::Interrupted, Ending::Succeeded]);
    }
}

#[test]
fn with_only_a_remote_shell_every_node_is_supervised_and_the_doctor_says_what_works() {
    let lab = own_lab("--sites 1");
    // The lab has no sshd. Like ssh, this takes a host and a line of shell.
    wrap(
        &lab,
        "a",
        "rsh",
        "echo $1 >>$HERE/reached; exec srun --overlap --mpi=none -N1 -n1 -w $1 sh -c \"$2\"",
    );
    set_profile(&lab, "remoteShell", json!(["rsh"]));
    let (script, shapes) =
        ("srun --overlap --mpi=none sleep 1h", json!([{"nodes": 4, "walltime": "1h"}]));
    submit(
        &lab,
        "tree",
        json!({"script": script, "shapes": shapes, "checkpoint": {"crashSafe": true, "interval": "1s"}}),
    );
    await_checkpoint(&lab, "tree");
    assert_eq!(lab.shell("a", "sort ~/../bin/reached"), "a2\na3\na4\n");
    lab.patch("a", "djob/tree", json!({"cancel": true})).unwrap();
    lab.await_phase("a", "tree", Phase::Failed);

    submit(&lab, "hopeful", json!({"script": "true", "checkpoint": {"engine": "DMTCP"}}));
    let findings = lab.shell("a", "decent-agent doctor --poll 1s");
    assert_says(&findings, "Files passed DMTCP not tested: dmtcp_launch is not on PATH");
    assert_eq!(engines(&lab, "a"), "Files");
    let status = lab.await_status("a", "hopeful", |status| status.holding(Stalled).is_some());
    assert_says(
        &status.holding(Stalled).unwrap().message,
        "DMTCP has not passed `decent-agent doctor`",
    );
}
