//! The Files engine, and restarts within one cluster.

use crate::harness::*;

fn for_seconds(seconds: u32) -> Value {
    json!([{"nodes": 1, "walltime": format!("{seconds}s")}])
}

#[test]
fn a_job_that_is_stopped_to_be_continued_is_never_taken_for_done() {
    let lab = lab();
    // Each does one unit of work in a piece, saves only when asked, and is done at the third.
    let begin = "n=$(cat n 2>/dev/null || echo 0); echo \"$n ${DECENT_RESUMED-fresh}\"; ((n < 2)) || exit 0; save() { echo $((n + 1)) >n; exit $1; }";
    let cases = [
        ("zero", "trap 'save 0' USR1; sleep 1h & wait", json!({"stopSignal": "USR1"})),
        (
            "one",
            "export n; export -f save; $DECENT_MPIRUN bash -c 'trap \"save 1\" TERM; while sleep 0.1; do :; done' 2>/dev/null",
            json!({"stopSignal": "TERM"}),
        ),
        ("file", "until [[ -e STOP ]]; do sleep 0.1; done; save 0", json!({"stopFile": "STOP"})),
    ];
    for (name, work, policy) in &cases {
        let spec = json!({"script": format!("{begin}\n{work}"), "checkpoint": policy, "shapes": for_seconds(2), "maxRunTime": "1h", "retries": 0});
        submit(&lab, name, spec);
    }
    for (name, ..) in cases {
        lab.await_status("a", name, |status| {
            status.attempts.len() == 2 && status.phase == Phase::Running
        });
        request_checkpoint(&lab, name);
        let status = lab.await_phase("a", name, Phase::Succeeded);
        assert_eq!(
            (endings(&status), status.retries),
            (vec![Ending::Walltime, Ending::Succeeded], 0),
            "{name}"
        );
        assert_eq!(lab.decent("a", &format!("logs {name}")).unwrap(), "0 fresh\n1 1\n2 1\n");
        assert_eq!(files(lab.outputs("a", name)), ["n"]);
        lab.kubectl(
            "a",
            &format!("wait --for=jsonpath={{.status.generation.number}}=2 checkpoint/{name}"),
        );
    }
    lab.kubectl("a", "delete checkpoints --all");
}

#[test]
fn time_limits_and_the_retry_limit_end_a_job_with_their_reasons() {
    let lab = lab();
    let endless = "while sleep 0.3; do decent-ckpt commit; done";
    submit(&lab, "hard", json!({"script": "echo so far >out; sleep 1h", "shapes": for_seconds(2)}));
    submit(
        &lab,
        "capped",
        json!({"script": endless, "checkpoint": {}, "shapes": for_seconds(3), "retries": 0}),
    );
    let deaf = json!({"stopSignal": "TERM", "stopTimeout": "1s"});
    submit(
        &lab,
        "deaf",
        json!({"script": "sleep 1h", "checkpoint": deaf, "shapes": for_seconds(1), "retries": 0}),
    );

    let hard = lab.await_phase("a", "hard", Phase::Failed);
    assert_eq!((hard.reason, endings(&hard)), (Some(Failure::Walltime), vec![Ending::Walltime]));
    assert_eq!(read(lab.outputs("a", "hard"), "out"), "so far\n");
    let capped = lab.await_phase("a", "capped", Phase::Failed);
    assert_eq!((capped.reason, capped.retries), (Some(Failure::MaxRunTime), 0));
    assert!(capped.attempts[1].restored_from.is_some());
    let deaf = lab.await_phase("a", "deaf", Phase::Failed);
    assert_eq!((deaf.reason, deaf.checkpoint), (Some(Failure::RetriesExhausted), None));
    assert_says(
        &lab.decent("a", "logs deaf").unwrap(),
        "no process of the job handles its stop signal",
    );
}

#[test]
fn a_timed_snapshot_pauses_every_node_and_another_job_can_start_from_it() {
    let lab = lab();
    // Each task keeps two files within one of each other, around a file that is slow to save.
    let task = "head -c 8M /dev/urandom >$SLURM_PROCID.m; while :; do for f in a z; do echo >>$SLURM_PROCID.$f; done; read -t 0.001 <> <(:); done";
    let spec = json!({
        "script": format!("srun --mpi=none bash -c '{task}'"),
        "shapes": [{"nodes": 2, "walltime": "1h"}],
        "checkpoint": {"crashSafe": true, "interval": "1s"},
    });
    submit(&lab, "timed", spec);
    lab.await_status("a", "timed", |status| status.generations >= 4);
    lab.patch("a", "djob/timed", json!({"cancel": true})).unwrap();
    let status = lab.await_phase("a", "timed", Phase::Failed);
    let last = format!("{}", status.generations);
    let listed = || {
        lab.kubectl("a", "get checkpoints -o jsonpath={.items[?(@.spec.job==\"timed\")].status.generation.number}")
    };
    until("only the last two to be listed", || {
        listed().split(' ').count() == 2 && listed().split(' ').any(|number| number == last)
    });

    let name = lab.kubectl(
        "a",
        "get checkpoints -o jsonpath={.items[?(@.spec.job==\"timed\")].metadata.name}",
    );
    let name = name.split(' ').next().unwrap();
    let script = "echo $DECENT_RESUMED; for n in 0 1; do echo $(wc -c <$n.a) $(wc -c <$n.z); done";
    submit(&lab, "heir", json!({"script": script, "checkpoint": {"from": name}}));
    assert_eq!(
        lab.await_phase("a", "heir", Phase::Succeeded).attempts[0].restored_from.as_deref(),
        Some(name)
    );
    let numbers: Vec<u64> = lab
        .decent("a", "logs heir")
        .unwrap()
        .split_whitespace()
        .map(|word| word.parse().unwrap())
        .collect();
    let [1, a0, z0, a1, z1] = numbers[..] else { panic!("{numbers:?}") };
    assert!(z0 > 0 && z1 > 0 && a0.abs_diff(z0) <= 1 && a1.abs_diff(z1) <= 1, "{numbers:?}");
}

#[test]
fn after_a_node_failure_the_cluster_resumes_the_job_at_a_size_that_fits_without_its_origin() {
    let (lab, ledger) = (lab(), Ledger::new());
    let mut spec = ledger.counter("hardy", 4, 0);
    spec["shapes"] = json!([{"nodes": 4, "walltime": "1h"}, {"nodes": 2, "walltime": "2h"}]);
    start_on(&lab, "hardy", spec, "b", &[]);
    lab.await_status("a", "hardy", |status| status.generations >= 2);
    lab.ctl("kill-operator a");
    lab.ctl("kill-node b3");
    let resumed = eventually("the second run", || {
        ledger.lines("hardy").into_iter().find(|line| line.run == 2)
    });
    assert!(resumed.step > 10, "{resumed:?}");

    ledger.finish("hardy");
    lab.ctl("start a");
    let status = lab.await_phase("a", "hardy", Phase::Succeeded);
    assert_eq!(
        (endings(&status), status.retries),
        (vec![Ending::NodeFailure, Ending::Succeeded], 0)
    );
    assert_eq!(status.attempts.iter().map(|attempt| attempt.nodes).collect::<Vec<_>>(), [4, 2]);
}

#[test]
fn a_job_with_no_checkpoint_starts_again_and_says_so_unless_it_forbids_that() {
    let lab = lab();
    let script = "[[ $DECENT_ATTEMPT != 1.1 ]] || sleep 1h";
    let cases = [
        ("anew", json!({})),
        ("never", json!({"restart": "Never"})),
        ("spent", json!({"retries": 0})),
    ];
    let mut heads = std::collections::BTreeSet::new();
    for (name, mut spec) in cases {
        spec["script"] = script.into();
        heads.extend(nodes_of(&lab, &start_on(&lab, name, spec, "a", &[])));
    }
    heads.iter().for_each(|node| drop(lab.ctl(&format!("kill-node {node}"))));

    let anew = lab.await_phase("a", "anew", Phase::Succeeded);
    assert_eq!(
        (endings(&anew), anew.retries, anew.attempts[1].started_over),
        (vec![Ending::NodeFailure, Ending::Succeeded], 1, true)
    );
    assert_eq!(
        lab.await_phase("a", "never", Phase::Failed).reason,
        Some(Failure::RestartForbidden)
    );
    assert_eq!(
        lab.await_phase("a", "spent", Phase::Failed).reason,
        Some(Failure::RetriesExhausted)
    );
}

#[test]
fn an_exit_caused_by_a_node_that_slurm_has_not_missed_yet_is_not_the_jobs_own() {
    let (lab, flag) = (lab(), tempfile::tempdir().unwrap());
    let script = format!(
        "until [[ -e {}/go ]]; do sleep 0.1; done; [[ $DECENT_ATTEMPT != 1.1 ]]",
        flag.path().display()
    );
    let running = start_on(
        &lab,
        "misled",
        json!({"script": format!("echo up; {script}"), "shapes": [{"nodes": 2, "walltime": "1h"}]}),
        "a",
        &[],
    );
    until("it to start", || lab.decent("a", "logs misled").is_ok_and(|log| !log.is_empty()));
    lab.ctl(&format!("kill-node {} --unseen", nodes_of(&lab, &running)[1]));
    fs::write(flag.path().join("go"), "").unwrap();
    assert_eq!(endings(&lab.await_phase("a", "misled", Phase::Succeeded))[0], Ending::NodeFailure);
}

#[test]
fn a_snapshot_that_does_not_fit_gives_its_room_back_and_the_job_goes_on() {
    let lab = own_lab("--sites 1 --backend local");
    lab.shell(
        "a",
        "mkdir -p ~/.decentsched/jobs; mount -t tmpfs -o size=24m tmpfs ~/.decentsched/jobs",
    );
    let script = "set -e; head -c 16M /dev/urandom >big; decent-ckpt commit; head -c 6M /dev/urandom >more; until [[ -e ~/go ]]; do sleep 0.1; done; rm big more; echo done >out; decent-ckpt commit";
    submit(&lab, "tight", json!({"script": script, "checkpoint": {}}));
    lab.await_status("a", "tight", |status| status.holding(CheckpointsFailing).is_some());
    lab.shell("a", "touch ~/go");
    let status = lab.await_phase("a", "tight", Phase::Succeeded);
    assert_eq!((status.attempts.len(), status.generations), (1, 1));
    assert_says(&lab.decent("a", "logs tight").unwrap(), "No space left on device");
}
