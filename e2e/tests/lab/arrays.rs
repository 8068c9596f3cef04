//! Arrays, over several clusters.

use crate::harness::*;
use std::collections::BTreeMap;

fn members(lab: &Lab, job: &str) -> Vec<Value> {
    serde_json::from_str(&lab.decent("a", &format!("queue {job} -o json")).unwrap()).unwrap()
}

#[test]
fn a_sweep_that_loses_a_cluster_has_exactly_one_result_for_each_member() {
    let size: u32 = std::env::var("SWEEP_MEMBERS").map_or(150, |size| size.parse().unwrap());
    let (lab, notes, began) = (lab_alone(), tempfile::tempdir().unwrap(), Instant::now());
    // When b has had a sixth of them, those that start there run until its power is cut.
    let script = r#"echo "$DECENT_ARRAY_INDEX $DECENT_ATTEMPT $DECENT_SUBSYSTEM" | tee result >>$NOTES/starts
        [[ $DECENT_SUBSYSTEM != b ]] || (($(grep -c b $NOTES/starts) < DECENT_ARRAY_SIZE / 6)) || { touch $NOTES/caught; sleep 1h; }"#;
    let env = json!([{"name": "NOTES", "value": notes.path()}]);
    submit(
        &lab,
        "sweep",
        json!({"script": script, "env": env, "array": {"indices": format!("1-{size}")}, "resources": {"cpusPerTask": 2}}),
    );
    let await_more = |done: u32| {
        let further =
            |status: &JobStatus| status.array.as_ref().is_some_and(|it| it.succeeded > done);
        lab.await_status("a", "sweep", further).array.unwrap().succeeded
    };
    let mut done = 0;
    while !notes.path().join("caught").exists() {
        done = await_more(done);
    }
    let is_from_b = |it: &Value| it["subsystem"] == "b" && it["phase"] == "Succeeded";
    until("a result from b", || members(&lab, "sweep").iter().any(is_from_b));
    lab.ctl("kill-site b");
    let at_the_cut = done;
    while done < size {
        done = await_more(done);
    }
    let (status, took) = (lab.await_phase("a", "sweep", Phase::Succeeded), began.elapsed());
    assert!(json!(status).to_string().len() < 2000);
    // Whatever b still has of them must not be taken now.
    lab.ctl("start b");
    until("b to give up its members", || held_placements(&lab, "b") == 0);

    let (starts, outputs, mut last) =
        (read(&notes, "starts"), lab.outputs("a", "sweep"), BTreeMap::new());
    for line in starts.lines() {
        let before = last.insert(line.split(' ').next().unwrap(), line);
        assert!(
            before.is_none_or(|before| before.ends_with(" b")),
            "{line} ran before, as {before:?}"
        );
    }
    assert_eq!((last.len(), files(&outputs).len()), (size as usize, size as usize));
    let mut accepted = BTreeMap::<_, u32>::new();
    for member in members(&lab, "sweep") {
        let (index, cluster) =
            (member["index"].to_string(), member["subsystem"].as_str().unwrap().to_owned());
        let result = read(&outputs, &format!("{index}/result"));
        assert!(
            result.trim() == last[&*index] && result.trim().ends_with(&cluster),
            "{member} has {result}"
        );
        *accepted.entry(cluster).or_default() += 1;
    }
    let again = starts.lines().count() - last.len();
    assert!(again > 0 && accepted.len() == 3, "{again} ran again; {accepted:?}");
    println!(
        "{size} members in {took:.0?}; b was cut after {at_the_cut}; {again} ran again; accepted from {accepted:?}"
    );
}

#[test]
fn members_are_throttled_and_only_those_that_failed_run_again() {
    let (lab, notes) = (lab(), tempfile::tempdir().unwrap());
    let script = r#"cd $NOTES; mkdir running.$DECENT_ARRAY_INDEX; ls -d running.* | wc -l >>crowds; sleep 0.3; rmdir running.$DECENT_ARRAY_INDEX
        echo $DECENT_ARRAY_INDEX | tee -a runs; [[ -e mended ]] || ((DECENT_ARRAY_INDEX % 4))"#;
    let (env, array) = (
        json!([{"name": "NOTES", "value": notes.path()}]),
        json!({"indices": "1-9", "maxRunning": 3}),
    );
    submit(
        &lab,
        "few",
        json!({"script": script, "env": env, "array": array, "retryOnFailure": true, "retries": 1}),
    );
    let sorted = |text: String| {
        let mut lines: Vec<_> = text.lines().collect();
        lines.sort_unstable();
        lines.concat()
    };
    lab.await_status("a", "few", |status| status.array.is_some());
    assert_eq!(sorted(lab.decent("a", "logs -f few").unwrap()), "12344567889");
    let status = lab.await_phase("a", "few", Phase::Failed);
    assert_eq!(status.message.unwrap(), "2 of 9 members failed: 4,8");
    assert_eq!(members(&lab, "few")[3]["exitCode"], 1);

    fs::write(notes.path().join("mended"), "").unwrap();
    lab.decent("a", "rerun --failed few").unwrap();
    lab.await_phase("a", "few", Phase::Succeeded);
    assert_eq!(sorted(read(&notes, "runs")), "1234445678889");
    assert!(read(&notes, "crowds").lines().all(|count| count <= "3"));
    assert_eq!(lab.decent("a", "logs few --member 9").unwrap(), "9\n");
    assert_says(
        &lab.patch("a", "djob/few", json!({"array": {"indices": "1-99"}})).unwrap_err(),
        "rerun",
    );
}
