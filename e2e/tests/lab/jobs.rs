//! A job's ordinary life, as a user sees it.

use crate::harness::*;

#[test]
fn a_job_runs_on_a_peer_and_its_logs_and_outputs_come_back() {
    let lab = lab();
    let data = json!({"data": {"kept": "in\n", "edited": "old\n"}, "binaryData": {"blob": "AP8K"}});
    lab.apply("a", &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "in"}, "data": data["data"], "binaryData": data["binaryData"]}));
    let input = |path, key| json!({"path": path, "configMap": {"name": "in", "key": key}});
    let script = "\u{feff}#!/bin/bash\r\necho $DECENT_SUBSYSTEM $DECENT_NODES $DECENT_TASKS $DECENT_ATTEMPT ${DECENT_RESUMED-fresh}\r\n\
        [[ $DECENT_HEAD_ADDR == $(hostname) && -n $DECENT_JOB_ID ]] || exit 9\r\n\
        $DECENT_MPIRUN hostname | sort -u | wc -l\r\nod -An -tx1 d/blob >&2\r\necho new >edited; mkdir out; cp kept out/copy\r\n";
    let inputs = [input("kept", "kept"), input("edited", "edited"), input("d/blob", "blob")];
    let shapes = json!([{"nodes": 2, "walltime": "5m"}]);
    submit(
        &lab,
        "plain",
        json!({"script": script, "inputs": inputs, "shapes": shapes, "resources": {"tasksPerNode": 2}, "placement": on(&["b"])}),
    );

    lab.kubectl("a", "wait --for=condition=Complete --timeout=120s djob/plain");
    let status = lab.status("a", "plain").unwrap();
    assert_eq!(
        (status.phase, status.exit_code, clusters(&status)),
        (Phase::Succeeded, Some(0), vec!["b"])
    );
    assert_eq!(lab.decent("a", "logs plain").unwrap(), "b 2 4 1.1 fresh\n2\n 00 ff 0a\n");
    assert_says(&lab.kubectl("a", "get djobs"), "plain Succeeded b 2 0");

    lab.kubectl("a", "delete djob plain");
    let outputs = lab.outputs("a", "plain");
    assert_eq!(files(&outputs), ["edited", "out"]);
    assert_eq!([read(&outputs, "edited"), read(&outputs, "out/copy")], ["new\n", "in\n"]);
    assert_says(&lab.decent("a", "logs never-was").unwrap_err(), "has no such Job");
}

#[test]
fn a_job_that_fails_keeps_its_exit_code_and_outputs_and_is_retried_only_if_it_asks() {
    let lab = lab();
    let script = "echo partial >out; exit 3";
    submit(&lab, "once", json!({"script": script}));
    submit(&lab, "thrice", json!({"script": script, "retryOnFailure": true, "retries": 2}));
    submit(&lab, "absent", json!({"command": ["no-such-program"]}));
    lab.kubectl("a", "wait --for=condition=Failed --timeout=120s djobs --all");
    for (name, attempts, code) in [("once", 1, 3), ("thrice", 3, 3), ("absent", 1, 127)] {
        let status = lab.status("a", name).unwrap();
        assert_eq!(
            (status.phase, status.exit_code, endings(&status)),
            (Phase::Failed, Some(code), vec![Ending::Failed; attempts])
        );
    }
    assert_eq!(read(lab.outputs("a", "once"), "out"), "partial\n");
    assert_says(&lab.decent("a", "logs absent").unwrap(), "no-such-program: not found");
}

#[test]
fn whatever_holds_a_job_back_shows_in_kubectl_describe_and_the_job_runs_once_it_is_mended() {
    let lab = lab();
    let stalls = |name: &str, why: &str, words: &str| {
        lab.await_status("a", name, |status| reason(status, Stalled) == Some(why));
        assert_says(&lab.kubectl("a", &format!("describe djob {name}")), words);
    };
    submit(&lab, "wide", json!({"script": "true", "shapes": [{"nodes": 9, "walltime": "1h"}]}));
    submit(&lab, "exotic", json!({"script": "true", "software": ["vasp"]}));
    submit(
        &lab,
        "hungry",
        json!({"script": "cat x", "inputs": [{"path": "x", "configMap": {"name": "later", "key": "x"}}]}),
    );
    stalls("wide", "NoClusterFits", "b: the job needs 9 nodes with 1 CPUs each, and there are 4");
    stalls("exotic", "NoClusterFits", "it does not offer the software \"vasp\"");
    stalls("hungry", "InputMissing", "the namespace default has no ConfigMap later");

    // The real sbatch refuses a partition that has been closed.
    lab.shell("b", "scontrol update partition=main state=inactive");
    submit(&lab, "refused", json!({"script": "true", "placement": on(&["b"])}));
    stalls(
        "refused",
        "Refused",
        "b: sbatch: error: Batch job submission failed: Required partition not available (inactive or drain)",
    );
    until("an Event", || {
        lab.kubectl("a", "events --for djob/refused").contains("Required partition not available")
    });

    lab.shell("b", "scontrol update partition=main state=up");
    lab.kubectl("a", "create configmap later --from-literal=x=fed");
    lab.patch("a", "djob/wide", json!({"shapes": [{"nodes": 4, "walltime": "1h"}]})).unwrap();
    for name in ["wide", "hungry", "refused"] {
        assert_eq!(lab.await_phase("a", name, Phase::Succeeded).attempts.len(), 1);
    }
}

#[test]
fn a_malformed_job_is_refused_at_apply_by_the_name_of_its_field() {
    let lab = lab();
    let shape = |shape: Value| json!({"script": "true", "shapes": [shape]});
    let with = |field: &str, value: Value| json!({"script": "true", field: value});
    let input = |path| json!([{"path": path, "configMap": {"name": "c", "key": "k"}}]);
    let cases = [
        (json!({}), "spec.script"),
        (with("command", json!(["true"])), "spec.script"),
        (with("shapes", json!([])), "spec.shapes"),
        (shape(json!({"nodes": 0, "walltime": "1h"})), "spec.shapes[0].nodes"),
        (shape(json!({"nodes": 1, "tasks": 1, "walltime": "1h"})), "spec.shapes[0].nodes"),
        (shape(json!({"nodes": 1})), "spec.shapes[0].walltime"),
        (shape(json!({"nodes": 1, "walltime": "01:00:00"})), "spec.shapes[0].walltime"),
        (shape(json!({"nodes": 1, "walltime": "0s"})), "spec.shapes[0].walltime"),
        (with("resources", json!({"memoryPerNode": "4"})), "spec.resources.memoryPerNode"),
        (with("inputs", input("../up")), "spec.inputs[0].path"),
        (with("inputs", input("/etc/passwd")), "spec.inputs[0].path"),
        (with("checkpoint", json!({"stopFile": "a/../../STOP"})), "spec.checkpoint.stopFile"),
        (with("checkpoint", json!({"stopSignal": "KILL"})), "spec.checkpoint.stopSignal"),
        (with("env", json!([{"name": "A;B"}])), "spec.env[0].name"),
        (with("workDir", json!("relative")), "spec.workDir"),
        (with("walltime", json!("1h")), "spec.walltime"),
    ];
    for (spec, field) in cases {
        assert_says(&lab.try_apply("a", &job("bad", spec)).unwrap_err(), field);
    }
    assert_says(
        &lab.kubectl("a", "explain djob.spec.shapes.walltime"),
        "The estimated total run time",
    );
}

#[test]
fn a_guest_is_shown_where_it_runs_and_deleting_the_job_cancels_it_there() {
    let (lab, ledger) = (lab(), Ledger::new());
    let mut object = job("visitor", ledger.counter("visitor", 2, 0));
    object["spec"]["placement"] = on(&["b"]);
    object["metadata"]["labels"] = json!({"team": "private-label"});
    object["metadata"]["annotations"] = json!({"note": "private-note"});
    lab.apply("a", &object);
    let guests = || {
        lab.kubectl(
            "b",
            "get djobs -A -l decentsched.io/origin=a --field-selector status.phase=Running -o yaml",
        )
    };
    until("the guest to be shown", || guests().contains("default/visitor"));
    assert!(!guests().contains("private-"), "{}", guests());

    ledger.await_step("visitor");
    lab.kubectl("a", "delete djob visitor");
    until("Slurm to be done with it", || lab.shell("b", "squeue -h").is_empty());
    until("the guest to go", || !lab.kubectl("b", "get djobs -A").contains("visitor"));
    until("its steps to stop", || ledger.idle("visitor") > 2.0);
}

#[test]
fn deleting_a_guest_evicts_the_job_to_another_cluster() {
    let (lab, ledger) = (lab(), Ledger::new());
    start_on(&lab, "evicted", ledger.counter("evicted", 1, 0), "b", &["c"]);
    lab.await_status("a", "evicted", |status| status.checkpoint.is_some());
    evict(&lab, "b", "evicted");
    lab.await_status("a", "evicted", |status| clusters(status) == ["b", "c"]);
    ledger.finish("evicted");
    let status = lab.await_phase("a", "evicted", Phase::Succeeded);
    assert_eq!((endings(&status), status.retries), (vec![Ending::Withdrawn, Ending::Succeeded], 0));
    ledger.assert_never_doubled("evicted");

    // One that may not start again fails, but keeps what it has written.
    start_on(
        &lab,
        "unique",
        json!({"script": "echo so far | tee out; sleep 1h", "restart": "Never"}),
        "b",
        &["c"],
    );
    until("its first line", || lab.decent("a", "logs unique").is_ok_and(|log| !log.is_empty()));
    evict(&lab, "b", "unique");
    assert_eq!(
        lab.await_phase("a", "unique", Phase::Failed).reason,
        Some(Failure::RestartForbidden)
    );
    assert_eq!(read(lab.outputs("a", "unique"), "out"), "so far\n");
}

#[test]
fn a_started_job_can_be_cancelled_and_run_again_but_not_edited() {
    let lab = lab();
    submit(
        &lab,
        "again",
        json!({"script": "echo first | tee out; sleep 1h", "placement": on(&["a"])}),
    );
    until("its first line", || lab.decent("a", "logs again").is_ok_and(|log| log == "first\n"));
    let edit = |spec| lab.patch("a", "djob/again", spec);
    assert_says(&edit(json!({"script": "echo second"})).unwrap_err(), "spec.script: Invalid value");
    assert_says(
        &edit(json!({"software": ["lammps"]})).unwrap_err(),
        "cannot change once the job has started",
    );

    edit(json!({"cancel": true})).unwrap();
    assert_eq!(lab.await_phase("a", "again", Phase::Failed).reason, Some(Failure::Cancelled));
    assert_eq!(read(lab.outputs("a", "again"), "out"), "first\n");
    edit(json!({"cancel": null})).unwrap();
    assert_eq!(lab.await_phase("a", "again", Phase::Failed).placements, 1);

    edit(json!({"script": "echo second", "rerun": 2})).unwrap();
    lab.await_phase("a", "again", Phase::Succeeded);
    for counter in [0, 2] {
        edit(json!({"rerun": counter})).unwrap();
        assert_eq!(lab.await_phase("a", "again", Phase::Succeeded).placements, 2);
    }
    assert_eq!(lab.decent("a", "logs again").unwrap(), "first\nsecond\n");
}

#[test]
fn a_job_goes_to_a_free_cluster_at_the_size_that_is_free() {
    let lab = lab();
    for (site, nodes) in [("a", 4), ("b", 4), ("c", 2)] {
        occupy(&lab, site, nodes);
    }
    let shapes = json!([{"nodes": 1, "walltime": "4h"}, {"nodes": 2, "walltime": "2h"}, {"nodes": 4, "walltime": "1h"}]);
    submit(&lab, "moldable", json!({"script": "true", "shapes": shapes}));
    let status = lab.await_phase("a", "moldable", Phase::Succeeded);
    assert_eq!((clusters(&status), status.nodes), (vec!["c"], Some(2)));
    assert_says(
        status.why.as_ref().unwrap(),
        "of 3 clusters that could take the job: 2 of 4 nodes free",
    );
    assert_says(&status.attempts[0].why, "the best of 3 shapes");
}

#[test]
fn a_users_own_directory_is_used_and_never_cleaned() {
    let (lab, dir) = (lab(), tempfile::tempdir().unwrap());
    fs::write(dir.path().join("before"), "mine").unwrap();
    submit(&lab, "there", json!({"script": "cat before >after", "workDir": dir.path()}));
    submit(
        &lab,
        "nowhere",
        json!({"script": "true", "workDir": dir.path().join("missing"), "placement": on(&["a"])}),
    );
    submit(
        &lab,
        "home",
        json!({"script": "true", "workDir": lab.dir.join("a/home"), "placement": on(&["a"])}),
    );
    lab.await_status("a", "home", |status| {
        status
            .holding(Stalled)
            .is_some_and(|stall| stall.message.contains("overlaps the agent's own directory"))
    });
    lab.await_phase("a", "there", Phase::Succeeded);
    assert_eq!(files(lab.outputs("a", "there")), ["after"]);
    let stalled =
        lab.await_status("a", "nowhere", |status| reason(status, Stalled) == Some("Refused"));
    assert_says(&stalled.holding(Stalled).unwrap().message, "the workDir cannot be used");
    lab.kubectl("a", "delete djobs --all");
    until("the agents to be done", || lab.sites().all(|site| held_placements(&lab, site) == 0));
    assert_eq!(files(&dir), ["after", "before"]);
}

#[test]
fn the_local_back_end_queues_jobs_and_loads_their_software_and_their_files_expire() {
    let lab = own_lab("--sites 1 --nodes 2 --backend local");
    restart_operator(&lab, "a", "--retention=4s");
    let software =
        json!([{"name": "Tool", "setup": "export TOOL=loaded", "launcher": "run -n {tasks}"}]);
    lab.patch("a", "subsystem/a", json!({"profile": {"software": software}})).unwrap();

    let ledger = Ledger::new();
    let mut first = ledger.counter("first", 1, 0);
    first["shapes"] = json!([{"tasks": 16, "walltime": "1h"}]);
    submit(&lab, "first", first);
    assert_eq!(lab.await_phase("a", "first", Phase::Running).nodes, Some(2));
    submit(&lab, "second", json!({"script": "echo $TOOL $DECENT_MPIRUN", "software": ["tool"]}));
    lab.await_phase("a", "second", Phase::Queued);
    lab.ctl("kill-agent a");
    lab.ctl("start a");
    lab.await_status("a", "first", |status| status.checkpoint.is_some());
    ledger.finish("first");
    assert_eq!(lab.await_phase("a", "first", Phase::Succeeded).attempts.len(), 1);
    assert_eq!(lab.await_phase("a", "second", Phase::Succeeded).retries, 0);
    assert_eq!(lab.decent("a", "logs second").unwrap(), "loaded run -n 1\n");

    lab.kubectl("a", "delete djob first");
    until("its files to expire", || files(lab.dir.join("a/store/jobs")).len() == 1);
    assert_eq!(lab.kubectl("a", "get checkpoints -o name"), "");
    assert_eq!(lab.decent("a", "logs second").unwrap(), "loaded run -n 1\n");
}
