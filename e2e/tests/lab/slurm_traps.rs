//! The ways in which Slurm can lose or double a job. Wrappers inject the faults; Slurm is real.

use crate::harness::*;

fn starts(ledger: &Ledger, job: &str) -> Vec<u32> {
    ledger.lines(job).iter().filter(|line| line.step == 1).map(|line| line.run).collect()
}

fn on_b(mut spec: Value) -> Value {
    spec["placement"] = on(&["b"]);
    spec
}

const TIMED_OUT: &str = "echo 'sbatch: error: Batch job submission failed: Socket timed out on send/recv operation' >&2; exit 1";

#[test]
fn an_sbatch_that_reports_a_timeout_is_looked_up_and_a_late_one_never_starts() {
    let (lab, ledger) = (lab(), Ledger::new());
    wrap(&lab, "b", "sbatch", &format!("$REAL \"$@\" >>$HERE/ids; {TIMED_OUT}"));
    submit(&lab, "found", on_b(ledger.counter("found", 1, 5)));
    lab.await_phase("a", "found", Phase::Succeeded);
    assert_eq!(
        (starts(&ledger, "found"), read(lab.dir.join("b/bin"), "ids").lines().count()),
        (vec![1], 1)
    );

    // The first submission reaches Slurm only with the second, after the agent has given up on it.
    let late = format!(
        "[[ -e $HERE/first ]] || {{ printf '%s\\0' \"$@\" >$HERE/first; {TIMED_OUT}; }}; xargs -0a $HERE/first $REAL >$HERE/ghost; $REAL \"$@\""
    );
    wrap(&lab, "b", "sbatch", &late);
    submit(&lab, "late", on_b(ledger.counter("late", 1, 0)));
    ledger.await_step("late");
    let ghost = format!("squeue -h -t all -o %T -j {}", read(lab.dir.join("b/bin"), "ghost"));
    until("the late one to have had its turn", || lab.shell("b", &ghost) == "COMPLETED\n");
    ledger.finish("late");
    assert_eq!(
        (lab.await_phase("a", "late", Phase::Succeeded).retries, starts(&ledger, "late")),
        (0, vec![2])
    );
}

#[test]
fn a_job_that_slurm_forgets_is_submitted_again_and_the_one_that_gets_its_id_is_left_alone() {
    let (lab, ledger) = (own_lab("--sites 1 --nodes 1"), Ledger::new());
    lab.shell("a", "scontrol update nodename=a1 state=drain reason=wait");
    submit(&lab, "forgotten", ledger.counter("forgotten", 1, 5));
    let id =
        lab.await_phase("a", "forgotten", Phase::Queued).attempts[0].native_id.clone().unwrap();
    lab.ctl("kill-agent a");
    lab.ctl("kill-slurmctld a");
    // As if the controller had died before it saved its state.
    lab.shell("a", "rm -rf ~/../slurm/job_state* ~/../slurm/hash.*; setsid -f slurmctld -D -i >/dev/null 2>&1 </dev/null");
    let other = lab.shell("a", "sbatch --parsable --hold -J other -o /dev/null --wrap true");
    assert_eq!(other.trim(), id);
    lab.shell("a", "setsid -f decent-agent run --poll 1s >>~/../agent.log 2>&1 </dev/null; scontrol update nodename=a1 state=resume || true");

    let status = lab.await_phase("a", "forgotten", Phase::Succeeded);
    assert_eq!(
        (endings(&status), status.retries, starts(&ledger, "forgotten")),
        (vec![Ending::Interrupted, Ending::Succeeded], 0, vec![2])
    );
    assert_eq!(lab.shell("a", &format!("squeue -h -o %j.%T -j {id}")), "other.PENDING\n");
}

#[test]
fn a_node_that_is_cut_off_but_alive_stops_and_nothing_that_it_writes_is_used() {
    let (lab, ledger) = (lab(), Ledger::new());
    let node = nodes_of(&lab, &start_on(&lab, "fenced", ledger.counter("fenced", 1, 0), "b", &[]))
        .remove(0);
    lab.await_status("a", "fenced", |status| status.checkpoint.is_some());
    lab.shell(&node, "ip link set eth0 down");
    lab.shell("b", &format!("scontrol update nodename={node} state=down reason=cut"));
    until("the second run", || ledger.lines("fenced").iter().any(|line| line.run == 2));
    until("the first to stop by itself", || lab.try_shell(&node, "pgrep -x script").is_err());
    ledger.finish("fenced");
    assert_eq!(
        endings(&lab.await_phase("a", "fenced", Phase::Succeeded)),
        [Ending::NodeFailure, Ending::Succeeded]
    );
    assert!(read(lab.outputs("a", "fenced"), "result").starts_with("1.2 "));
    lab.ctl(&format!("kill-node {node}"));
}

#[test]
fn a_queued_job_moves_to_a_better_cluster_unless_it_starts_as_it_is_withdrawn() {
    let (lab, ledger) = (own_lab("--sites 2 --nodes 1"), Ledger::new());
    restart_operator(&lab, "a", "--review-interval=1s");
    occupy(&lab, "b", 1);
    let queue_at_b = |job: &str| {
        submit(&lab, job, on_b(ledger.counter(job, 1, 0)));
        lab.await_phase("a", job, Phase::Queued);
        lab.patch("a", &format!("djob/{job}"), json!({"placement": null})).unwrap();
        ledger.await_step(job);
    };
    queue_at_b("migrant");
    ledger.finish("migrant");
    let status = lab.await_phase("a", "migrant", Phase::Succeeded);
    assert_eq!(
        (clusters(&status), endings(&status)),
        (vec!["b", "a"], vec![Ending::Withdrawn, Ending::Succeeded])
    );
    assert_eq!(lab.shell("b", "squeue -h -o %j"), "local-user\n");

    // The job starts between the look that found it pending and the hold.
    let race = "if [[ $1 == uhold ]]; then scancel --name=local-user; until [[ $(squeue -h -o %T -j $2) == RUNNING ]]; do sleep 0.1; done; fi";
    wrap(&lab, "b", "scontrol", &format!("{race}; $REAL \"$@\"; echo $1 >>$HERE/calls"));
    queue_at_b("racer");
    until("the withdrawal to be given up", || {
        fs::read_to_string(lab.dir.join("b/bin/calls"))
            .is_ok_and(|calls| calls == "uhold\nrelease\n")
    });
    ledger.await_step("racer");
    ledger.finish("racer");
    let status = lab.await_phase("a", "racer", Phase::Succeeded);
    assert_eq!((clusters(&status), endings(&status)), (vec!["b"], vec![Ending::Succeeded]));
}

#[test]
fn a_script_that_exits_0_when_slurm_ends_it_is_not_done_and_slurm_may_not_requeue_it() {
    let lab = lab();
    let script = "trap 'exit 0' TERM; echo $DECENT_ATTEMPT; [[ $DECENT_ATTEMPT != 1.1 ]] || srun sleep 1h; exit 0";
    let id = start_on(&lab, "trapping", json!({"script": script}), "b", &[]).attempts[0]
        .native_id
        .clone()
        .unwrap();
    until("its step", || {
        !lab.shell("b", &format!("squeue -h -s -j {id} -o %j")).lines().all(|step| step != "sleep")
    });
    assert_says(&lab.shell("b", &format!("scontrol show job {id}")), "Requeue=0");
    lab.shell("b", &format!("scancel {id}"));
    assert_eq!(
        endings(&lab.await_phase("a", "trapping", Phase::Succeeded)),
        [Ending::Interrupted, Ending::Succeeded]
    );
    assert!(lab.decent("a", "logs trapping").unwrap().starts_with("1.1\n"));
}

#[test]
fn a_result_is_found_after_slurm_has_forgotten_the_job() {
    let (lab, ledger) = (own_lab("--sites 1 --nodes 1"), Ledger::new());
    lab.shell("a", "echo MinJobAge=2 >>$SLURM_CONF; scontrol reconfigure");
    submit(&lab, "old", ledger.counter("old", 1, 0));
    ledger.await_step("old");
    lab.ctl("kill-agent a");
    ledger.finish("old");
    until("Slurm to forget it", || lab.shell("a", "squeue -h -t all").is_empty());
    lab.ctl("start a");
    assert_eq!(endings(&lab.await_phase("a", "old", Phase::Succeeded)), [Ending::Succeeded]);
}

#[test]
fn a_job_whose_directory_has_gone_does_not_run_somewhere_else() {
    let lab = lab();
    occupy(&lab, "b", 4);
    submit(&lab, "homeless", on_b(json!({"script": "pwd"})));
    lab.await_phase("a", "homeless", Phase::Queued);
    lab.shell("b", "rm -r ~/.decentsched/jobs/*/1; scancel --name=local-user");
    assert_eq!(
        endings(&lab.await_phase("a", "homeless", Phase::Succeeded)),
        [Ending::Interrupted, Ending::Succeeded]
    );
    assert!(lab.decent("a", "logs homeless").unwrap().ends_with("_0_1/2/work\n"));
}

#[test]
fn a_failed_query_is_not_an_empty_queue() {
    let (lab, ledger) = (lab(), Ledger::new());
    start_on(&lab, "patient", ledger.counter("patient", 1, 0), "b", &["a"]);
    wrap(
        &lab,
        "b",
        "squeue",
        "echo >>$HERE/calls; echo 'slurm_load_jobs error: Unable to contact slurm controller' >&2; exit 1",
    );
    until("many failed queries", || {
        fs::read(lab.dir.join("b/bin/calls")).is_ok_and(|calls| calls.len() >= 6)
    });
    assert_says(&lab.kubectl("a", "describe subsystem b"), "Unable to contact slurm controller");
    ledger.finish("patient");
    assert_eq!(endings(&lab.await_phase("a", "patient", Phase::Succeeded)), [Ending::Succeeded]);
}

#[test]
fn a_job_that_slurm_accepts_but_would_never_start_is_taken_back_and_says_why() {
    let lab = lab();
    wrap(&lab, "b", "sbatch", "exec $REAL \"${@/#--time=*/--time=3-0}\"");
    submit(&lab, "barred", on_b(json!({"script": "true"})));
    let stalled =
        lab.await_status("a", "barred", |status| reason(status, Stalled) == Some("Refused"));
    assert_says(&stalled.holding(Stalled).unwrap().message, "gives the reason PartitionTimeLimit");
    lab.patch("a", "djob/barred", json!({"placement": null})).unwrap();
    assert_eq!(lab.await_phase("a", "barred", Phase::Succeeded).retries, 0);
}

#[test]
fn a_job_that_was_sized_before_a_node_was_known_to_be_dead_is_made_smaller() {
    let lab = lab();
    wrap(&lab, "a", "sinfo", "[[ -e $HERE/old ]] || $REAL \"$@\" >$HERE/old; cat $HERE/old");
    until("a survey", || fs::read(lab.dir.join("a/bin/old")).is_ok_and(|old| !old.is_empty()));
    lab.ctl("kill-node a4");
    let shapes = json!([{"nodes": 4, "walltime": "1h"}, {"nodes": 2, "walltime": "9h"}]);
    submit(&lab, "stale", json!({"script": "true", "shapes": shapes, "placement": on(&["a"])}));
    until("Slurm to miss the node", || {
        let said = lab.shell("a", "squeue -h -o '%D %r'");
        said.starts_with("4 ") && (said.contains("ReqNodeNotAvail") || said.contains("DOWN"))
    });
    fs::remove_file(lab.dir.join("a/bin/sinfo")).unwrap();
    assert_eq!(lab.await_phase("a", "stale", Phase::Succeeded).nodes, Some(2));
}
