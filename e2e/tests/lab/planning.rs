//! Sizing, ordering, reshaping and dispatch, on real Slurm.

use crate::harness::*;

/// Prints the nodes and tasks that it believes it has, and then those that srun really starts.
const REPORT_SIZE: &str = "echo $DECENT_NODES $DECENT_TASKS $SLURM_NTASKS $(srun --mpi=none hostname | sort -u | wc -l) $(srun --mpi=none hostname | wc -l)";

/// From pairs of nodes and walltime. Its nodes are whole.
fn shaped(script: &str, shapes: &[(u32, &str)]) -> Value {
    let shapes: Vec<_> =
        shapes.iter().map(|(nodes, time)| json!({"nodes": nodes, "walltime": time})).collect();
    json!({"script": script, "shapes": shapes, "resources": {"tasksPerNode": 2, "cpusPerTask": 4}})
}

/// Sets some fields in one part of site a's profile, and waits until its agent knows.
/// An ordinary Slurm user queues a job, which may or may not start. Returns its id.
fn sbatch(lab: &Lab, options: &str) -> String {
    let line =
        format!("sbatch --parsable -J other --exclusive {options} -o /dev/null --wrap 'sleep 1d'");
    lab.shell("a", &line).trim().to_owned()
}

fn squeue(lab: &Lab, id: &str, fields: &str) -> String {
    lab.shell("a", &format!("squeue -h -t all -j {id} -o '{fields}'")).trim().to_owned()
}

/// Waits until Slurm has the job, and returns its id there.
fn native_id(lab: &Lab, job: &str) -> String {
    let status = lab
        .await_status("a", job, |status| status.attempts.iter().any(|it| it.native_id.is_some()));
    status.attempts[0].native_id.clone().unwrap()
}

fn sizes(status: &JobStatus) -> Vec<u32> {
    status.attempts.iter().filter(|it| it.started_at.is_some()).map(|it| it.nodes).collect()
}

/// A job named `elastic` that counts on its head node, and scales well from one node to four.
fn elastic(ledger: &Ledger) -> Value {
    let mut spec = ledger.counter("elastic", 1, 0);
    let scaled = shaped("", &[(1, "40h"), (4, "11h")]);
    (spec["shapes"], spec["resources"]) = (scaled["shapes"].clone(), scaled["resources"].clone());
    spec
}

#[track_caller]
fn assert_no_step_is_repeated(lab: &Lab, ledger: &Ledger, reshapes: usize) {
    ledger.finish("elastic");
    let status = lab.await_phase("a", "elastic", Phase::Succeeded);
    let expected = [vec![Ending::Reshaped; reshapes], vec![Ending::Succeeded]].concat();
    assert_eq!((endings(&status), status.retries), (expected, 0));
    let steps: Vec<u32> = ledger.lines("elastic").iter().map(|line| line.step).collect();
    assert_eq!(steps, (1..=steps.len() as u32).collect::<Vec<_>>());
    assert!(status.checkpoint.unwrap().millis > Some(0));
}

#[test]
fn a_queued_job_is_resized_in_place_by_an_ordinary_user_who_sees_no_other_job() {
    let lab = own_lab("--sites 1");
    lab.shell("a", "echo PrivateData=jobs >>$SLURM_CONF; scontrol reconfigure");
    let halves = [occupy(&lab, "a", 2), occupy(&lab, "a", 2)];
    lab.ctl("kill-agent a");
    fs::remove_dir_all(lab.dir.join("a/bin")).unwrap();
    agent_without_root(&lab);
    let shapes = json!([{"tasks": 11, "walltime": "40h"}, {"tasks": 32, "walltime": "1h"}]);
    submit(&lab, "molded", json!({"script": REPORT_SIZE, "shapes": shapes}));
    let id = native_id(&lab, "molded");
    let later = sbatch(&lab, "-N4 -t 5");
    let seen = lab.shell("a", &format!("{AS_NOBODY} squeue -h -o %i"));
    assert_eq!((seen.trim(), squeue(&lab, &id, "%D %C %T")), (id.as_str(), "4 32 PENDING".into()));
    let age = squeue(&lab, &id, "%V %Q");

    lab.patch("a", "subsystem/a", json!({"profile": {"limits": {"maxNodes": 3}}})).unwrap();
    until("the job to be resized", || squeue(&lab, &id, "%D %l") == "2 1-16:03:00");
    lab.shell("a", &format!("scancel {}", halves[0]));
    let status = lab.await_phase("a", "molded", Phase::Succeeded);
    assert_eq!((sizes(&status), status.attempts.len()), (vec![2], 1));

    assert_eq!(lab.decent("a", "logs molded").unwrap(), "2 11 11 2 11\n");
    assert_eq!((squeue(&lab, &id, "%V %Q"), squeue(&lab, &later, "%T")), (age, "PENDING".into()));

    // All that shows of the others is that two nodes are busy, and that two are kept for someone.
    lab.patch("a", "subsystem/a", json!({"profile": {"limits": null}})).unwrap();
    until("the hidden queue to be counted", || {
        lab.kubectl("a", "get subsystem a -o jsonpath={.status.idleNodes},{.status.queuedJobs}")
            == "2,1"
    });
    submit(&lab, "beside", shaped("true", &[(2, "20m"), (4, "15m")]));
    assert_eq!(sizes(&lab.await_phase("a", "beside", Phase::Succeeded)), [2]);
}

#[test]
fn a_job_takes_the_size_that_comes_free_and_survives_a_start_or_a_refusal_during_the_resize() {
    let lab = own_lab("--sites 1");
    let run = |job: &str, wrapper: &str| {
        let halves = [occupy(&lab, "a", 2), occupy(&lab, "a", 2)];
        submit(&lab, job, shaped(REPORT_SIZE, &[(2, "150m"), (4, "1h")]));
        let id = native_id(&lab, job);
        assert_eq!(squeue(&lab, &id, "%D"), "4");
        wrap(
            &lab,
            "a",
            "scontrol",
            &format!("if [[ $1 == update ]]; then {wrapper}; fi; exec $REAL \"$@\""),
        );
        lab.shell("a", &format!("scancel {}", halves[0]));
        let status = lab.await_phase("a", job, Phase::Succeeded);
        lab.shell("a", "scancel --name=local-user");
        (endings(&status), status.retries, lab.decent("a", &format!("logs {job}")).unwrap())
    };
    assert_eq!(run("plain", ":"), (vec![Ending::Succeeded], 0, "2 4 4 2 4\n".into()));
    let start_first = "scancel --name=local-user; until [[ $(squeue -h -o %T -j ${2#*=}) == RUNNING ]]; do sleep 0.1; done";
    assert_eq!(run("racer", start_first), (vec![Ending::Succeeded], 0, "4 8 8 4 8\n".into()));
    let lose_answer = "$REAL \"$@\"; kill -9 $PPID; flock ~/.decentsched/lock true; setsid -f decent-agent run --poll 1s >>~/../agent.log 2>&1 </dev/null; exit";
    let refuse = "echo 'Access/permission denied' >&2; exit 1";
    assert_eq!(
        run("refused", refuse),
        (vec![Ending::Withdrawn, Ending::Succeeded], 0, "2 4 4 2 4\n".into())
    );
    assert_eq!(run("orphan", lose_answer), (vec![Ending::Succeeded], 0, "2 4 4 2 4\n".into()));
}

#[test]
fn a_dedicated_agent_holds_jobs_and_releases_them_in_each_planners_order() {
    let (lab, dir) = (own_lab("--sites 1 --nodes 2"), tempfile::tempdir().unwrap());
    let cases = [
        ("Priced", "short urgent long"),
        ("Maui", "urgent long short"),
        ("Shelves", "short urgent long"),
    ];
    for (planner, order) in cases {
        set_profile(&lab, "scheduling", json!({"planner": planner, "queue": "Dedicated"}));
        let name = |job: &str| format!("{}-{job}", planner.to_lowercase());
        let (go, log) = (dir.path().join(name("go")), dir.path().join(name("log")));
        submit(
            &lab,
            &name("first"),
            shaped(&format!("until [[ -e {go:?} ]]; do sleep 0.1; done"), &[(2, "1h")]),
        );
        lab.await_phase("a", &name("first"), Phase::Running);
        for (job, walltime, penalty) in
            [("long", "40h", 20), ("short", "10s", 1), ("urgent", "40h", 1000)]
        {
            let mut spec = shaped(&format!("echo {job} >>{log:?}"), &[(2, walltime)]);
            spec["penalty"] = penalty.into();

            submit(&lab, &name(job), spec);
            assert!(lab.await_phase("a", &name(job), Phase::Queued).attempts.is_empty());
        }
        assert_eq!(lab.shell("a", "squeue -h -o %T"), "RUNNING\n");
        fs::write(go, "").unwrap();
        for job in order.split(' ') {
            lab.await_phase("a", &name(job), Phase::Succeeded);
        }
        assert_eq!(fs::read_to_string(log).unwrap().trim().replace('\n', " "), order, "{planner}");
    }
}

#[test]
fn a_job_grows_into_idle_nodes_and_shrinks_for_a_waiting_job_and_repeats_no_step() {
    let (lab, ledger) = (own_lab("--sites 1"), Ledger::new());
    set_profile(&lab, "scheduling", json!({"reshapeAfter": "1s"}));
    let other = occupy(&lab, "a", 3);
    let mut spec = elastic(&ledger);
    // It saves only when it is asked to, and goes on from the very step that it had reached.
    let script = spec["script"].as_str().unwrap().replace("((step % 5 == 0))", "false");
    spec["script"] = script.replacen('\n', "\ntrap 'echo $step >count; exit' USR1\n", 1).into();
    spec["checkpoint"] = json!({"stopSignal": "USR1", "interval": "8s"});

    submit(&lab, "elastic", spec);
    ledger.await_step("elastic");

    let reaches = |wanted: &[u32]| {
        lab.await_status("a", "elastic", |status| sizes(status) == wanted);
        ledger.await_step("elastic");
    };
    lab.shell("a", &format!("scancel {other}"));
    reaches(&[1, 4]);
    let waiter = sbatch(&lab, "-N3 -t 60");
    reaches(&[1, 4, 1]);
    assert_eq!(squeue(&lab, &waiter, "%T"), "RUNNING");
    assert_no_step_is_repeated(&lab, &ledger, 2);
}

#[test]
fn a_job_yields_to_a_short_one_unless_its_checkpoint_fails() {
    let (lab, ledger) = (own_lab("--sites 1 --nodes 1"), Ledger::new());
    set_profile(&lab, "scheduling", json!({"queue": "Dedicated", "reshapeAfter": "1s"}));
    let mut spec = ledger.counter("long", 1, 0);
    (spec["checkpoint"], spec["shapes"][0]["walltime"]) =
        (json!({"crashSafe": true, "reshape": true}), "40h".into());
    spec["script"] = spec["script"]
        .as_str()
        .unwrap()
        .replace(
            "((step % 5 == 0))",
            "echo $step >count.new && mv count.new count && ((step == 1))",
        )
        .into();
    spec["resources"] = json!({"cpusPerTask": 8});
    submit(&lab, "long", spec);
    lab.await_status("a", "long", |status| status.checkpoint.is_some());

    // With a file in the place of its store, no snapshot can be written.
    let store = "cd ~/.decentsched/jobs/*/1";
    lab.shell("a", &format!("{store}; mv store kept; touch store"));
    submit(&lab, "short", shaped("true", &[(1, "10m")]));
    lab.await_status("a", "long", |status| status.holding(CheckpointsFailing).is_some());
    ledger.await_step("long");
    assert_eq!(lab.status("a", "short").unwrap().phase, Phase::Queued);

    lab.shell("a", &format!("{store}; rm store; mv kept store"));
    request_checkpoint(&lab, "long");
    lab.await_phase("a", "short", Phase::Succeeded);
    until("the long job to resume", || ledger.lines("long").iter().any(|line| line.run == 2));
    ledger.finish("long");
    let status = lab.await_phase("a", "long", Phase::Succeeded);
    assert_eq!((endings(&status), status.retries), (vec![Ending::Reshaped, Ending::Succeeded], 0));
    assert!(ledger.lines("long").is_sorted_by_key(|line| line.step));
}

#[test]
fn a_job_that_only_commits_grows_at_a_commit_and_repeats_no_step() {
    let (lab, ledger) = (own_lab("--sites 1"), Ledger::new());
    set_profile(&lab, "scheduling", json!({"reshapeAfter": "1s"}));
    set_profile(&lab, "limits", json!({"maxNodes": 1}));
    let mut spec = elastic(&ledger);
    spec["script"] = spec["script"].as_str().unwrap().replace("step % 5", "step % 2").into();
    submit(&lab, "elastic", spec);
    ledger.await_step("elastic");
    set_profile(&lab, "limits", json!({"maxNodes": 4}));
    lab.await_status("a", "elastic", |status| sizes(status) == [1, 4]);
    ledger.await_step("elastic");
    assert_no_step_is_repeated(&lab, &ledger, 1);
}

#[test]
fn a_size_that_a_limit_keeps_from_starting_is_given_up_for_a_smaller_one() {
    let lab = own_lab("--sites 1");
    // The lab has no accounting database, so its reason is put in the place of another.
    wrap(&lab, "a", "sinfo", "$REAL \"$@\" | sed 's/|1-3|/|1-infinite|/'");
    lab.shell("a", "scontrol update partition=main maxnodes=3");
    wrap(&lab, "a", "squeue", "$REAL \"$@\" | sed s/PartitionNodeLimit/QOSMaxNodePerJobLimit/");
    wrap(&lab, "a", "scontrol", "[[ $1 != update ]] || touch $HERE/resized; exec $REAL \"$@\"");
    submit(&lab, "capped", shaped(REPORT_SIZE, &[(2, "40h"), (4, "1h")]));
    let status = lab.await_phase("a", "capped", Phase::Succeeded);
    assert_eq!((status.placements, endings(&status)), (1, vec![Ending::Succeeded]));
    assert_eq!(lab.decent("a", "logs capped").unwrap(), "2 4 4 2 4\n");
    assert!(lab.dir.join("a/bin/resized").exists(), "it was never submitted at its widest");
}

#[test]
fn a_job_that_ends_keeps_its_nodes_until_a_waiting_one_has_been_resized_for_them() {
    let (lab, dir) = (own_lab("--sites 1"), tempfile::tempdir().unwrap());
    let (go, log) = (dir.path().join("go"), dir.path().join("log"));
    submit(&lab, "stays", shaped("sleep 1d", &[(2, "40h")]));
    submit(
        &lab,
        "ends",
        shaped(&format!("until [[ -e {go:?} ]]; do sleep 0.1; done"), &[(2, "40h")]),
    );
    for job in ["stays", "ends"] {
        lab.await_phase("a", job, Phase::Running);
    }
    // Slurm alone would give the freed nodes to the long job, since the short one waits for four.
    submit(
        &lab,
        "short",
        shaped(&format!("echo short $DECENT_NODES >>{log:?}"), &[(2, "10m"), (4, "8m")]),
    );
    let short = native_id(&lab, "short");
    submit(&lab, "long", shaped(&format!("echo long $DECENT_NODES >>{log:?}"), &[(2, "30h")]));
    native_id(&lab, "long");
    until("the short job to wait at its widest", || squeue(&lab, &short, "%D") == "4");
    until("the sidecars to have been told to linger", || {
        lab.try_shell(
            "a",
            "test $(grep -l '\"linger\":true' ~/.decentsched/jobs/*/1/answer.json | wc -l) = 2",
        )
        .is_ok()
    });

    wrap(&lab, "a", "scontrol", "[[ $1 != update ]] || sleep 0.4; exec $REAL \"$@\"");
    fs::write(go, "").unwrap();
    for job in ["short", "long"] {
        lab.await_phase("a", job, Phase::Succeeded);
    }
    assert_eq!(read(&dir, "log"), "short 2\nlong 2\n");
}

#[test]
fn a_long_job_runs_in_a_gap_before_someone_elses_reservation() {
    let lab = own_lab("--sites 1");
    let ending = sbatch(&lab, "-N2 -t 120");
    until("it to start", || squeue(&lab, &ending, "%T") == "RUNNING");
    let wide = sbatch(&lab, "-N4 -t 60");
    submit(&lab, "rigid", shaped("true", &[(2, "30h")]));
    let mut spec = shaped("sleep 1d", &[(2, "30h")]);
    spec["checkpoint"] = json!({"stopSignal": "TERM"});
    submit(&lab, "filler", spec);
    let status = lab.await_phase("a", "filler", Phase::Running);
    assert_says(&status.attempts[0].why, "it runs in a gap of 1h5");
    let filler = native_id(&lab, "filler");
    assert!(squeue(&lab, &filler, "%e") <= squeue(&lab, &ending, "%e"));
    assert_eq!([wide, native_id(&lab, "rigid")].map(|id| squeue(&lab, &id, "%T")), ["PENDING"; 2]);
}

#[test]
fn dispatch_counts_speed_unless_it_is_as_published_and_explains_every_loser() {
    let lab = own_lab("--backend local");
    lab.patch("b", "subsystem/b", json!({"profile": {"speed": 200, "limits": {"maxNodes": 2}}}))
        .unwrap();
    lab.patch("c", "subsystem/c", json!({"profile": {"software": null}})).unwrap();

    let mut spec = shaped("true", &[(1, "4h"), (2, "2h"), (4, "100m")]);
    spec["software"] = json!(["lammps"]);
    // Profiles and loads take a moment to reach a, so jobs are sent until one has been placed by them.
    let mut sent = 0;
    let mut explained = |spec: &Value| {
        eventually("a placement by fresh figures", || {
            sent += 1;
            let name = format!("job-{sent}");
            submit(&lab, &name, spec.clone());
            lab.await_phase("a", &name, Phase::Succeeded);
            let text = lab.decent("a", &format!("explain {name}")).unwrap();
            (text.contains("the limit is 2")
                && text.contains("does not offer")
                && !text.contains("wait for nodes"))
            .then_some(text)
        })
    };
    let text = explained(&spec);
    let row = |start: &str| {
        let mut rows =
            text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
        rows.find(|row| row.starts_with(start))
            .unwrap_or_else(|| panic!("no row {start} in\n{text}"))
    };
    assert_says(&row("b 2 0s 0s 1h "), "chosen");
    assert_says(
        &row("b 1 0s 0s 2h "),
        "lost to 2 nodes: it would run longer, and finish about 1h later",
    );
    assert_says(&row("b 4 "), "does not fit: the job needs 4 nodes, and the limit is 2");
    assert_says(&row("a 4 0s 0s 1h40m "), "lost: it would run longer, and finish about 40m later");
    assert_says(
        &row("a 2 0s 0s 2h "),
        "lost to 4 nodes: it would run longer, and finish about 20m later",
    );
    assert_says(&row("c "), "lost: it does not offer the software \"lammps\"");
    assert_says(&row("Attempt 1.1, 2 nodes on b"), "on 1 node it would run longer");

    // The published rule keeps a job with files at home, whatever the speed.
    restart_operator(&lab, "a", "--dispatch=decentsched");
    lab.kubectl("a", "create configmap deck --from-literal=in=x");
    spec["inputs"] = json!([{"path": "in", "configMap": {"name": "deck", "key": "in"}}]);
    let text = explained(&spec);
    assert_says(&text, "It was placed on a");
    assert_says(&text, "lost: it has the published rule's cost 1.00, against 0.00");
}
