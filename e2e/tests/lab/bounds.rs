//! The two promises about time. Each test has the machine to itself.

use crate::{harness::*, ledger::clock};
use rustix::process::Signal;

#[test]
fn a_job_on_a_site_that_is_cut_off_stops_on_every_node_before_it_starts_elsewhere() {
    let (lab, ledger) = (lab_alone(), Ledger::new());
    start_on(&lab, "moved", ledger.counter("moved", 3, 0), "b", &["a"]);
    let held = lab.await_status("a", "moved", |status| status.generations >= 2).generations;
    let cut = clock();
    lab.ctl("cut b");
    let first = eventually("the second placement", || {
        ledger.lines("moved").into_iter().find(|line| line.placement == 2)
    });
    let last = ledger.lines("moved").into_iter().rfind(|line| line.placement == 1).unwrap();
    println!(
        "after the cut, the old attempt stopped at {:.1} s and the new one started at {:.1} s",
        last.time - cut,
        first.time - cut
    );
    assert!(first.time - cut < LEASE.as_secs_f64() + 10.0);
    assert!(first.cluster == "a" && first.step > 5 * held);
    assert_eq!(lab.shell("b", "squeue -h -o %T"), "RUNNING\n", "it is paused, not killed");

    // Slurm wakes a job like this before it ends it.
    lab.shell("b", "scancel --full --signal=CONT --me");
    lab.ctl("heal");
    until("the old attempt to be cleared away", || lab.shell("b", "squeue -h").is_empty());
    ledger.finish("moved");
    assert_eq!(
        endings(&lab.await_phase("a", "moved", Phase::Succeeded)),
        [Ending::ClusterLost, Ending::Succeeded]
    );
    assert!(read(lab.outputs("a", "moved"), "result").starts_with("2.1 "));
    ledger.assert_never_doubled("moved");
}

#[test]
fn a_frozen_peer_holds_up_a_new_job_for_under_two_seconds() {
    let lab = lab_alone();
    occupy(&lab, "c", 2);
    let frozen = lab.pid("b", "operator");
    signal(frozen, Signal::STOP);
    let began = Instant::now();
    // Only the frozen cluster has room for the faster shape, so the job is offered there first.
    let shapes = json!([{"nodes": 2, "walltime": "90m"}, {"nodes": 4, "walltime": "1h"}]);
    submit(
        &lab,
        "prompt",
        json!({"script": "true", "shapes": shapes, "placement": on(&["b", "c"])}),
    );
    let status = lab.await_status("a", "prompt", |status| {
        status.attempts.first().is_some_and(|attempt| attempt.native_id.is_some())
    });
    let took = began.elapsed();
    signal(frozen, Signal::CONT);
    println!("queued on the healthy cluster after {took:.2?}");
    assert_eq!((clusters(&status), status.placements), (vec!["c"], 2));
    assert!(took < Duration::from_secs(2));
    assert_eq!(clusters(&lab.await_phase("a", "prompt", Phase::Succeeded)), ["c"]);
}
