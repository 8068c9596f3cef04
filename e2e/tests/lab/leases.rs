//! What outages and cuts do to a running job, as the job's own ledger shows it.

use crate::{harness::*, ledger::clock};

/// Lets an outage last, and requires the jobs to keep running through it.
fn run_through(ledger: &Ledger, jobs: &[&str], outage: Duration) {
    let end = clock() + outage.as_secs_f64();
    for job in jobs {
        until("the job to outlast the outage", || {
            ledger.lines(job).last().is_some_and(|line| line.time > end)
        });
        // A pause would last until the outage was over. This allows only for a busy machine.
        assert!(ledger.longest_gap(job) < LEASE.as_secs_f64() * 0.8, "{job} was paused");
    }
}

fn assert_undisturbed(lab: &Lab, job: &str) {
    let status = lab.await_phase("a", job, Phase::Succeeded);
    assert_eq!((endings(&status), status.placements), (vec![Ending::Succeeded], 1));
    assert!(read(lab.outputs("a", job), "result").starts_with("1.1 "));
}

fn outlive_the_origin(fault: &str) {
    let (lab, ledger) = (lab(), Ledger::new());
    let jobs = ["abroad", "home"];
    for (job, site) in jobs.into_iter().zip(["b", "a"]) {
        let status = start_on(&lab, job, ledger.counter(job, 1, 0), site, &["c"]);
        assert_eq!(reason(&status, Witnessed), Some("HasWitness"));
        ledger.await_step(job);
    }
    lab.ctl(fault);
    run_through(&ledger, &jobs, 5 * LEASE);
    jobs.iter().for_each(|job| ledger.finish(job));
    until("the job to end while its origin is away", || lab.shell("b", "squeue -h").is_empty());
    lab.ctl("heal");
    lab.ctl("start a");
    jobs.iter().for_each(|job| assert_undisturbed(&lab, job));
}

#[test]
fn jobs_run_on_through_five_leases_with_their_origin_down() {
    outlive_the_origin("kill-operator a");
}

#[test]
fn jobs_run_on_through_five_leases_with_their_origin_cut_off() {
    outlive_the_origin("cut a");
}

#[test]
fn a_job_runs_on_without_its_hosts_operator_its_witness_or_its_origins_kubernetes() {
    let (lab, ledger) = (lab(), Ledger::new());
    start_on(&lab, "steady", ledger.counter("steady", 1, 0), "b", &["a", "c"]);
    ledger.await_step("steady");
    // An operator grants for 15 s more after it loses its apiserver.
    for (fault, site, leases) in
        [("kill-operator", "b", 2), ("kill-operator", "c", 2), ("kill-apiserver", "a", 4)]
    {
        lab.ctl(&format!("{fault} {site}"));
        run_through(&ledger, &["steady"], leases * LEASE);
        lab.ctl(&format!("start {site}"));
        run_through(&ledger, &["steady"], LEASE / 2);
    }
    ledger.finish("steady");
    assert_undisturbed(&lab, "steady");
}

#[test]
fn a_paused_job_that_has_not_been_replaced_resumes_on_every_node() {
    let (lab, ledger) = (lab(), Ledger::new());
    let nodes = nodes_of(&lab, &start_on(&lab, "paused", ledger.counter("paused", 2, 0), "b", &[]));
    ledger.await_step("paused");
    lab.ctl("cut b");
    let stalled =
        lab.await_status("a", "paused", |status| reason(status, Stalled) == Some("ClusterSilent"));
    assert_says(&stalled.holding(Stalled).unwrap().message, "no other cluster can take the job");
    until("it to be paused", || ledger.idle("paused") > 3.0);
    let healed = clock();
    lab.ctl("heal");
    until("it to resume", || {
        nodes.iter().all(|node| {
            ledger.lines("paused").iter().any(|line| line.time > healed && line.node == *node)
        })
    });
    ledger.finish("paused");
    assert_undisturbed(&lab, "paused");
}

#[test]
fn a_job_whose_pause_outlasts_its_allocation_restarts_from_its_checkpoint_without_a_retry() {
    let (lab, ledger) = (own_lab("--sites 1 --backend local"), Ledger::new());
    lab.patch("a", "subsystem/a", json!({"profile": {"limits": {"maxWalltime": "28s"}}})).unwrap();
    until("the agent to hear", || {
        lab.try_shell("a", "grep 28s ~/.decentsched/profile.json").is_ok()
    });
    let mut spec = ledger.counter("late", 1, 0);
    (spec["failover"], spec["lease"], spec["retries"]) =
        ("Automatic".into(), "5s".into(), 0.into());
    submit(&lab, "late", spec);
    lab.await_status("a", "late", |status| status.checkpoint.is_some());
    lab.ctl("kill-operator a");
    until("the allocation to end", || lab.try_shell("a", "pgrep -x decent-ckpt").is_err());
    ledger.finish("late");
    lab.ctl("start a");
    let status = lab.await_phase("a", "late", Phase::Succeeded);
    assert_eq!((endings(&status), status.retries), (vec![Ending::Paused, Ending::Succeeded], 0));
    assert!(status.attempts[1].restored_from.is_some());
}

#[test]
fn with_no_witness_to_ask_a_job_moves_only_on_a_persons_word() {
    let (lab, ledger) = (lab(), Ledger::new());
    let mut manual = ledger.counter("manual", 1, 0);
    manual["failover"] = "Manual".into();
    assert_eq!(start_on(&lab, "manual", manual, "b", &["a"]).placement.unwrap().lease, None);
    start_on(&lab, "unasked", ledger.counter("unasked", 1, 0), "b", &["a"]);
    ledger.await_step("unasked");
    // b and c still reach each other, so both jobs run on, out of their origin's sight.
    lab.ctl("cut a");
    for (job, words) in
        [("manual", "the job holds no lease"), ("unasked", "nor does the witness, c")]
    {
        let stalled =
            lab.await_status("a", job, |status| reason(status, Stalled) == Some("ClusterSilent"));
        assert_says(&stalled.holding(Stalled).unwrap().message, words);
        assert_eq!(stalled.placements, 1);
        ledger.await_step(job);
    }
    lab.ctl("kill-site b");
    for job in ["manual", "unasked"] {
        ledger.finish(job);
        lab.decent("a", &format!("declare-lost {job}")).unwrap();
        assert_eq!(clusters(&lab.await_phase("a", job, Phase::Succeeded)), ["b", "a"]);
    }
}

#[test]
fn a_job_on_an_unreachable_cluster_is_deleted_at_once_and_stopped_when_the_cluster_returns() {
    let (lab, ledger) = (lab(), Ledger::new());
    let mut spec = ledger.counter("orphan", 1, 0);
    spec["failover"] = "Manual".into();
    start_on(&lab, "orphan", spec, "b", &[]);
    lab.ctl("cut b");
    lab.ctl("kill-operator a");
    lab.kubectl("a", "delete djob orphan --timeout=10s");
    lab.ctl("start a");
    ledger.await_step("orphan");
    lab.ctl("heal");
    until("the orphan to be stopped", || {
        lab.shell("b", "squeue -h").is_empty() && ledger.idle("orphan") > 2.0
    });
}

#[test]
fn sites_leave_and_join_and_one_that_accepts_no_connections_takes_part() {
    let lab = own_lab("--backend local");
    let peer_b: Value = serde_json::from_str(&lab.kubectl("a", "get subsystem b -o json")).unwrap();
    lab.kubectl("a", "delete subsystem b");
    lab.kubectl("b", "wait --timeout=60s --for=condition=Ready=False subsystem/a");
    lab.apply("b", &job("inward", json!({"script": "true", "placement": on(&["a"])})));
    let refused = |status: &JobStatus| {
        status
            .holding(Stalled)
            .is_some_and(|stall| stall.message.contains("site a does not accept this certificate"))
    };
    lab.await_status("b", "inward", refused);

    // From now on b listens only where its own agent can reach it, and a knows no address for it.
    restart_operator(&lab, "b", "--listen=127.0.0.1:7443");
    let spec = json!({"peer": {"site": "b", "ca": peer_b["spec"]["peer"]["ca"]}});
    lab.apply("a", &json!({"apiVersion": peer_b["apiVersion"], "kind": "Subsystem", "metadata": {"name": "renamed"}, "spec": spec}));
    lab.patch("a", "subsystem/renamed", json!({"peer": {"subsystem": "b"}})).unwrap();
    submit(
        &lab,
        "outward",
        json!({"script": "echo $DECENT_SUBSYSTEM >where", "placement": on(&["renamed"])}),
    );
    lab.await_phase("b", "inward", Phase::Succeeded);
    lab.await_phase("a", "outward", Phase::Succeeded);
    assert_eq!(read(lab.outputs("a", "outward"), "where"), "renamed\n");
    until("the link to be measured", || {
        lab.kubectl("a", "get subsystem renamed -o jsonpath={.status.linkSpeed}")
            .parse::<u32>()
            .is_ok_and(|speed| speed > 0)
    });
}
