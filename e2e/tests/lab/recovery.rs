//! The product's own processes die, double and are restored.

use crate::harness::*;
use rustix::process::Signal;

#[test]
fn the_death_of_any_supervisor_ends_the_attempt_on_every_node_and_the_job_resumes() {
    let (lab, ledger) = (lab(), Ledger::new());
    start_on(&lab, "watched", ledger.counter("watched", 2, 0), "b", &[]);
    for (run, (node, process)) in (1..).zip([(0, "run"), (1, "node"), (1, "guard")]) {
        let saved = |status: &JobStatus| {
            status.checkpoint.as_ref().is_some_and(|generation| generation.run == run)
        };
        let nodes = nodes_of(&lab, &lab.await_status("a", "watched", saved));
        // The node has a PID namespace of its own, which holds only this job.
        lab.shell(&nodes[node], &format!("kill -KILL $(pgrep -f '^[^ ]*/decent-ckpt {process} ')"));
        until("the next run", || ledger.lines("watched").iter().any(|line| line.run > run));
    }
    ledger.finish("watched");
    let status = lab.await_phase("a", "watched", Phase::Succeeded);
    assert_eq!((status.attempts.len(), status.retries), (4, 0));
    assert!(
        ledger.lines("watched").is_sorted_by_key(|line| line.run),
        "a run outlived its supervisor"
    );
}

#[test]
fn a_second_agent_on_the_same_journal_refuses_to_start() {
    assert_says(
        &lab().try_shell("a", "decent-agent run").unwrap_err(),
        "another agent is already using",
    );
}

#[test]
fn a_standby_takes_over_from_a_frozen_leader_which_then_resigns() {
    let (lab, ledger) = (own_lab("--backend local"), Ledger::new());
    let twin = format!("decent-operator run --site a --store {}/a/store", lab.dir.display());
    assert_says(
        &lab.try_shell("a", &twin).unwrap_err(),
        "a replica named operator is already running",
    );
    // Replicas share an address behind a Service. Here the standby has another port, and dials out.
    fs::write(
        lab.dir.join("a/operator.options"),
        "--listen=0.0.0.0:7444\n--results-listen=0.0.0.0:8444",
    )
    .unwrap();
    lab.ctl("start-replica a");
    start_on(&lab, "through", ledger.counter("through", 1, 0), "b", &["c"]);
    let leader = || {
        lab.kubectl(
            "a",
            "-n decentsched get lease decentsched-operator -o jsonpath={.spec.holderIdentity}",
        )
    };
    assert!(leader().starts_with("operator_"));

    let first = lab.pid("a", "operator");
    signal(first, Signal::STOP);
    submit(&lab, "meanwhile", json!({"script": "true", "placement": on(&["c"])}));
    assert_eq!(lab.await_phase("a", "meanwhile", Phase::Succeeded).attempts.len(), 1);
    assert!(leader().starts_with("replica_"));
    signal(first, Signal::CONT);
    until("the old leader to exit", || !Path::new(&format!("/proc/{first}")).exists());
    assert_says(&read(lab.dir.join("a"), "operator.log"), "another replica has become the leader");

    ledger.finish("through");
    assert_eq!(endings(&lab.await_phase("a", "through", Phase::Succeeded)), [Ending::Succeeded]);
    assert!(ledger.longest_gap("through") < LEASE.as_secs_f64() * 0.8);
}

#[test]
fn an_origin_restored_from_an_old_backup_runs_nothing_twice_and_deletes_no_result() {
    let (lab, ledger) = (own_lab("--backend local"), Ledger::new());
    for job in ["finished", "moved"] {
        start_on(&lab, job, ledger.counter(job, 1, 0), "b", &["c"]);
        // With a checkpoint in the backup, the restored origin has cause to tidy the job's store.
        lab.await_status("a", job, |status| status.checkpoint.is_some());
    }
    let mut waiting = ledger.counter("unplaced", 1, 5);
    waiting["placement"] = on(&["nowhere"]);
    submit(&lab, "unplaced", waiting);
    lab.await_status("a", "unplaced", |status| status.holding(Stalled).is_some());
    let (etcd, backup) = (lab.dir.join(".off/a/kube/etcd"), lab.dir.join("backup"));
    let copy = |from: &Path, to: &Path| {
        output(std::process::Command::new("cp").arg("-aT").args([from, to]), "").unwrap()
    };
    lab.ctl("kill-site a");
    copy(&etcd, &backup);
    lab.ctl("start a");

    // After the backup, two jobs finish, one moves, and two more are created.
    ledger.finish("finished");
    lab.patch("a", "djob/unplaced", json!({"placement": on(&["c"])})).unwrap();
    submit(&lab, "newer-done", json!({"script": "echo kept >result", "placement": on(&["c"])}));
    start_on(&lab, "newer", ledger.counter("newer", 1, 0), "c", &[]);
    for job in ["finished", "unplaced", "newer-done"] {
        lab.await_phase("a", job, Phase::Succeeded);
    }
    evict(&lab, "b", "moved");
    until("the job to run on c", || {
        ledger.lines("moved").last().is_some_and(|line| line.cluster == "c")
    });

    lab.ctl("kill-site a");
    fs::remove_dir_all(&etcd).unwrap();
    copy(&backup, &etcd);
    let silent = lab.pid("c", "operator");
    signal(silent, Signal::STOP);
    lab.ctl("start a --restored");
    lab.await_status("a", "moved", |status| reason(status, Stalled) == Some("Restoring"));
    signal(silent, Signal::CONT);

    for job in ["finished", "unplaced"] {
        assert_eq!(lab.await_phase("a", job, Phase::Succeeded).placements, 1);
        assert!(ledger.lines(job).is_sorted_by_key(|line| line.step), "{job} ran again");
        assert!(read(lab.outputs("a", job), "result").starts_with("1.1 "));
    }
    ["moved", "newer"].iter().for_each(|job| ledger.await_step(job));
    ["moved", "newer"].iter().for_each(|job| ledger.finish(job));
    assert_eq!(clusters(&lab.await_phase("a", "moved", Phase::Succeeded)), ["b", "c"]);
    ledger.assert_never_doubled("moved");
    assert_eq!(read(lab.outputs("a", "newer-done"), "result"), "kept\n");
    until("the newer job's result to be kept on its cluster", || {
        lab.try_shell("c", "test -s ~/.decentsched/jobs/*/1/work/result").is_ok()
    });
    assert_eq!(held_placements(&lab, "c"), 1);
}
