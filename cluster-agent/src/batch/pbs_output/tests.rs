//! The fixtures are real outputs of TORQUE 6.1.3 and of OpenPBS's main branch after 23.06.

use super::*;
use BatchState::*;

fn fixture(name: &str) -> String {
    std::fs::read_to_string(format!("{}/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn torque_jobs(name: &str) -> Vec<Record> {
    xml(&fixture(&format!("torque/{name}.xml")), "Job", "").unwrap()
}

fn settings(system: &str) -> (Record, Vec<Record>) {
    let [mut server, queues] =
        ["B", "Q"].map(|it| blocks(&fixture(&format!("{system}/qstat-{it}f.txt"))));
    (server.remove(0), queues)
}

fn torque(nodes: &str, jobs: &str) -> Partition {
    let nodes = xml(&fixture(&format!("torque/pbsnodes-x.{nodes}.xml")), "Node", "").unwrap();
    partition(&settings("torque"), &nodes, &torque_jobs(jobs), &Profile::default()).unwrap()
}

#[test]
fn each_state_of_a_torque_job_is_read_as_it_was() {
    let status = |code| Ended(format!("exit status {code}"));
    let cases = [
        ("queued", Live, true),
        ("held", Live, true),
        ("waiting", Live, true),
        ("qhold-on-queued", Live, true),
        ("qhold-on-running", Unwatched, false),
        ("running", Unwatched, false),
        ("node-down", Unwatched, false),
        ("done", status(0), false),
        ("failed", status(3), false),
        ("killed9", status(137), false),
        ("qdel-running", status(271), false),
        ("qdel-queued", Ended("deleted".into()), false),
        ("walltime-killed", TimedOut, false),
    ];
    for (name, state, waits) in cases {
        let job = &torque_jobs(&format!("qstat-x.{name}"))[0];
        assert_eq!((job.state(), job.is_waiting()), (state, waits), "{name}");
    }
    assert_eq!(torque_jobs("qstat-x.altered")[0].outline(), [2, 7, 1200]);
    assert_eq!(torque_jobs("qstat-t-x.array").len(), 3);
}

#[test]
fn torques_nodes_and_queue_are_read_together() {
    let found = torque("busy", "qstat-x.all");
    let free: Vec<_> =
        found.nodes.iter().map(|node| (node.up, node.free.cpus, node.whole.memory)).collect();
    assert_eq!(free, [(true, 5, 24_102), (true, 6, 24_102)]);
    let jobs: Vec<_> = found
        .jobs
        .iter()
        .map(|it| (&*it.id, it.parked, it.nodes, it.each.cpus, &it.on[..]))
        .collect();
    let expected = [
        ("4.tq", false, 1, 1, &[0][..]),
        ("5.tq", false, 2, 2, &[1, 0]),
        ("6.tq", true, 1, 1, &[]),
        ("7.tq", false, 2, 8, &[]),
    ];
    assert_eq!((&jobs[..], &*found.pools[0].name), (&expected[..], "batch"));
    assert_eq!(torque("node-down", "qstat-x.done").nodes.iter().filter(|node| node.up).count(), 1);
}

#[test]
fn only_the_accounts_own_jobs_are_known_by_name() {
    let jobs = torque_jobs("qstat-x.all");
    assert_eq!((own(&jobs, "alice")["running"].0.as_str(), own(&jobs, "ali").len()), ("5.tq", 0));
}

#[test]
fn a_listing_that_is_cut_short_is_an_error_and_a_strangers_bad_job_is_not() {
    let text = fixture("torque/qstat-x.all.xml");
    assert!(xml(&text[..text.len() / 2], "Job", "").is_err());
    let spoilt = text.replace("FOO=a&lt;b", "FOO=a<b");
    assert_eq!(xml(&spoilt, "Job", "<Job_Owner>other@").unwrap().len(), 7);
    assert!(xml(&spoilt, "Job", "<Job_Owner>alice@").is_err());
    assert!(xml("", "Job", "").unwrap().is_empty());
}

#[test]
fn openpbs_nodes_and_queue_are_read_together() {
    let [nodes, jobs] =
        ["pbsnodes-a", "qstat-fw"].map(|name| blocks(&fixture(&format!("openpbs/{name}.txt"))));
    let found = partition(&settings("openpbs"), &nodes, &jobs, &Profile::default()).unwrap();
    assert_eq!(
        found.nodes.iter().map(|node| (node.up, node.free.cpus)).collect::<Vec<_>>(),
        [(true, 4), (true, 4)]
    );
    let listed: Vec<_> = found
        .jobs
        .iter()
        .map(|it| (it.pending, it.parked, it.nodes, it.each.cpus, &it.on[..]))
        .collect();
    assert_eq!(
        listed,
        [(false, false, 2, 4, &[0, 1][..]), (true, false, 2, 8, &[]), (true, true, 1, 1, &[])]
    );
    assert_eq!((found.limits.max_walltime, found.jobs[1].left), (Some(Span::secs(172_800)), 600));
    assert_eq!(own(&jobs, "scientist")["running"].1, Unwatched);
    let wrong = Profile { partition: Some("nope".into()), ..Profile::default() };
    assert!(
        partition(&settings("openpbs"), &nodes, &jobs, &wrong)
            .unwrap_err()
            .to_string()
            .contains("no queue named")
    );
}

#[test]
fn the_id_is_told_from_a_wrappers_lines() {
    assert_eq!(
        ["42.tq.example.org", "42", "7 hours are left", "queued"].map(job_id),
        [Some("42.tq.example.org"), Some("42"), None, None]
    );
}
