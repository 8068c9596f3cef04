//! `decent ui`, in a real browser.

use crate::{
    browser::{Browser, Running},
    harness::*,
};
use futures::StreamExt;
use std::process::Command;

const HOSTILE: &str = "<img src=x onerror=alert(1)><script>alert(2)</script>";

fn click(browser: &Browser, job: &str) {
    browser.run(&format!("[...document.querySelectorAll('#jobs button')].find(it => it.textContent == '{job}').click()"));
}

#[test]
fn the_page_follows_the_federation_and_shows_text_as_text() {
    let lab = lab();
    let (_ui, address) = Running::start(lab.decent_command("a").arg("ui"), "http://");
    let browser = Browser::open(&address);
    browser.awaits("map", "b (Slurm, site b)");
    let script = "n=$(cat n 2>/dev/null); while echo \"step $((++n)) on $DECENT_SUBSYSTEM\"; do echo $n >n; decent-ckpt commit; sleep 2; done";
    start_on(
        &lab,
        "melt",
        json!({"script": script, "shapes": [{"nodes": 3, "walltime": "1h"}], "checkpoint": {}}),
        "b",
        &["c"],
    );
    for (name, seconds, cluster) in
        [("mesh", 3, "a"), ("fold", 9, "a"), ("align", 5, "c"), ("train", 900, "a")]
    {
        submit(
            &lab,
            name,
            json!({"script": format!("sleep {seconds}"), "placement": on(&[cluster]), "resources": {"tasksPerNode": 8}}),
        );
    }
    await_checkpoint(&lab, "melt");
    lab.ctl("kill-site b");
    browser.awaits("map", "NotConnected");
    click(&browser, "melt");
    ["ClusterLost: b stopped answering", " on c\nstep", "Checkpoint", "It was placed on c"]
        .iter()
        .for_each(|words| browser.awaits("job", words));
    if let Some(path) = std::env::var_os("SCREENSHOT") {
        browser.awaits("map", "3/4 nodes");
        let picture = browser.call("/screenshot", None);
        output(
            Command::new("sh").args(["-c", r#"base64 -d >"$0""#]).arg(path),
            picture.as_str().unwrap(),
        )
        .unwrap();
    }
    assert_eq!(
        browser.run("return document.querySelector('canvas').ariaLabel"),
        "6 attempts on 3 clusters"
    );

    submit(&lab, "loud", json!({"script": format!("echo '{HOSTILE}'"), "placement": on(&["a"])}));
    submit(&lab, "odd", json!({"script": "true", "software": [HOSTILE]}));
    browser.awaits("jobs", HOSTILE);
    browser.awaits("jobs", "loud");
    click(&browser, "loud");
    browser.awaits("log", HOSTILE);
    assert_eq!(browser.run("return document.querySelectorAll('img, main script').length"), 0);
    let complaints = browser.call("/se/log", Some(json!({"type": "browser"})));
    assert!(
        complaints.as_array().unwrap().iter().all(|it| it["source"] == "network"),
        "{complaints}"
    );

    let (base, token) = address.split_once('#').unwrap();
    let code = |path: &str, headers: &[String]| {
        let mut curl = Command::new("curl");
        curl.args([
            "-s",
            "--noproxy",
            "*",
            "-o",
            "/dev/null",
            "-w",
            "%{http_code}",
            &format!("{base}api/{path}"),
        ]);
        output(curl.args(headers.iter().flat_map(|header| ["-H", header])), "").unwrap()
    };
    let (right, wrong) =
        (format!("x-decent-token: {token}"), format!("x-decent-token: {}", &token[1..]));
    for path in ["changes?since=0", "jobs/default/loud", "logs/default/loud"] {
        let tries = [
            vec![right.clone()],
            vec![],
            vec![wrong.clone()],
            vec![right.clone(), "host: other.example:80".into()],
        ];
        assert_eq!(tries.map(|headers| code(path, &headers)), ["200", "403", "403", "403"]);
    }
}

#[test]
fn the_page_holds_five_thousand_jobs() {
    let lab = own_lab("--sites 1 --backend local");
    // Their statuses are made up, since only the page is on trial.
    lab.ctl("kill-operator a");
    let (jobs, now) = (lab.jobs("a"), decent_link::now().wall.0);
    let add = async |at: i64| {
        let made = jobs
            .create(
                &Default::default(),
                &serde_json::from_value(job(&format!("j{at}"), json!({"script": "true"}))).unwrap(),
            )
            .await;
        let [start, end] = [now - 9 * at - 600, now - 9 * at].map(decent_model::Time);
        let attempt = json!({"placement": 1, "run": 1, "subsystem": "a", "nodes": 1, "tasks": 1, "why": "", "startedAt": start, "endedAt": end, "reason": "Succeeded"});
        let status = kube::api::Patch::Merge(
            json!({"status": {"phase": "Succeeded", "attempts": [attempt]}}),
        );
        jobs.patch_status(&made.unwrap().metadata.name.unwrap(), &Default::default(), &status)
            .await
            .unwrap();
    };
    RUNTIME.block_on(futures::stream::iter(0..5000).for_each_concurrent(16, add));
    let (_ui, address) = Running::start(lab.decent_command("a").arg("ui"), "http://");
    let browser = Browser::open(&address);
    browser.awaits("counts", "5000 jobs: 5000 succeeded");
    browser.awaits("jobs", "4800 more match");
    assert_eq!(
        browser.run("return document.querySelector('canvas').ariaLabel"),
        "5000 attempts on 1 clusters"
    );
    let filter = |text| {
        browser.run(&format!("const box = document.getElementById('filter'), began = performance.now(); box.value = '{text}'; box.oninput(); return performance.now() - began"))
    };
    println!("redrawing 5,000 jobs took {} ms", filter(""));
    filter("j4999");
    assert_eq!(browser.run("return document.querySelectorAll('#jobs button').length"), 1);
    lab.kubectl("a", "delete djob j4999");
    browser.awaits("counts", "4999 jobs");
}
