//! Jobs that wait for others, and take their outputs.

use crate::harness::*;

fn stall(lab: &Lab, job: &str, wanted: &str) -> String {
    let status = lab.await_status("a", job, |status| reason(status, Stalled) == Some(wanted));
    status.holding(Stalled).unwrap().message.clone()
}

#[test]
fn a_large_file_passes_through_three_clusters_and_a_cut_costs_only_what_was_in_flight() {
    let mebibytes: u64 = std::env::var("PIPELINE_MIB").map_or(96, |size| size.parse().unwrap());
    let (lab, size) = (lab(), mebibytes << 20);
    // Slow enough that the cut comes in the middle.
    lab.shell(
        "b",
        &format!(
            "tc qdisc add dev eth0 root tbf rate {}kbit burst 1m latency 100ms",
            mebibytes * 1200
        ),
    );
    let from = |job| json!([{"path": ".", "job": {"name": job}}]);
    submit(
        &lab,
        "third",
        json!({"script": "sha256sum -c sum", "inputs": from("second"), "placement": on(&["a"])}),
    );
    let script = "sha256sum -c sum && echo more >>data && sha256sum data >sum";
    submit(
        &lab,
        "second",
        json!({"script": script, "inputs": from("first"), "placement": on(&["c"])}),
    );
    let (before, script) = (
        lab.bytes_sent("b"),
        format!("head -c {size} /dev/urandom | tee data | sha256sum | sed s/-/data/ >sum"),
    );
    submit(&lab, "first", json!({"script": script, "placement": on(&["b"]), "failover": "Manual"}));
    until("half of it to be sent", || lab.bytes_sent("b") - before > size / 2);
    lab.ctl("cut b");
    let at_the_cut = lab.bytes_sent("b") - before;
    stall(&lab, "first", "ClusterSilent");
    lab.ctl("heal");

    assert_eq!(lab.await_phase("a", "first", Phase::Succeeded).attempts.len(), 1);
    let sent = lab.bytes_sent("b") - before;
    lab.shell("b", "tc qdisc del dev eth0 root");
    assert!(
        at_the_cut < size && sent < size + size / 16 + (20 << 20),
        "{at_the_cut} and then {sent} of {size}"
    );
    for (job, cluster) in [("second", "c"), ("third", "a")] {
        assert_eq!(clusters(&lab.await_phase("a", job, Phase::Succeeded)), [cluster]);
        assert_eq!(lab.decent("a", &format!("logs {job}")).unwrap(), "data: OK\n");
    }
    println!(
        "{mebibytes} MiB: cut after {} MiB, and {} MiB sent in all",
        at_the_cut >> 20,
        sent >> 20
    );
}

#[test]
fn a_cycle_or_a_failed_parent_is_reported_and_the_job_goes_on_once_that_is_mended() {
    let lab = lab();
    let after =
        |job: &str, when: &str| json!({"script": "true", "after": [{"job": job, "when": when}]});
    submit(&lab, "hen", after("egg", "Succeeded"));
    stall(&lab, "hen", "ParentMissing");
    submit(&lab, "egg", after("hen", "Succeeded"));
    let cycle = stall(&lab, "hen", "DependencyCycle");
    assert!(cycle.contains("hen") && cycle.contains("egg"), "{cycle}");

    submit(&lab, "tidy", after("egg", "Failed"));
    lab.patch("a", "djob/egg", json!({"after": null, "script": "exit 1"})).unwrap();
    assert_says(&stall(&lab, "hen", "ParentFailed"), "egg");
    lab.await_phase("a", "tidy", Phase::Succeeded);
    lab.patch("a", "djob/egg", json!({"rerun": 1, "script": "true"})).unwrap();
    lab.await_phase("a", "hen", Phase::Succeeded);
}
