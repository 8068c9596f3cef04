//! `decent simulate` as an administrator runs it, with no cluster, and its report in a real browser.

use crate::harness::*;
use std::process::Command;

fn simulate(dir: &Path, words: &str) -> Result<String, String> {
    let mut decent = Command::new(binaries().join("decent"));
    decent.current_dir(dir).env("KUBECONFIG", "/nonexistent").arg("simulate");
    output(decent.args(words.split_whitespace()), "")
}

/// Job 2 waits for job 1, and job 3 comes on the second day.
fn dir_with_log(name: &str) -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    let job = |(number, submit, run, size)| {
        format!("{number} {submit} 0 {run} {size} -1 -1 {size} 900 -1 1 1 1 -1 -1 -1 -1 -1\n")
    };
    let jobs = [(1, 0, 600, 4), (2, 10, 100, 2), (3, 86_500, 50, 1)].map(job).concat();
    fs::write(dir.path().join(name), format!("; MaxProcs: 4\n{jobs}")).unwrap();
    dir
}

#[test]
fn logs_are_sliced_and_federated_and_the_schedule_has_a_row_for_each_run() {
    let dir = dir_with_log("log.swf");
    output(Command::new("gzip").arg("-k").arg(dir.path().join("log.swf")), "").unwrap();
    let schedule = |words: &str| {
        simulate(dir.path(), &format!("{words} --schedule s.csv")).unwrap();
        read(&dir, "s.csv")
    };
    let heading = "home,job,site,submit,start,end,size\n";
    assert_eq!(
        schedule("--trace log.swf.gz --planner easy"),
        format!("{heading}0,1,0,0,0,600,4\n0,2,0,10,600,700,2\n0,3,0,86500,86500,86550,1\n")
    );
    // Job 2 takes 11 s to reach the neighbour.
    assert_eq!(
        schedule("--trace log.swf@0+1 --trace log.swf.gz@1+1 --graph ring"),
        format!("{heading}0,1,0,0,0,600,4\n0,2,1,10,21,121,2\n1,3,1,100,100,150,1\n")
    );
}

#[test]
fn exports_from_several_clusters_share_one_calendar() {
    let dir = tempfile::tempdir().unwrap();
    for (file, day) in [("early", 5), ("late", 7)] {
        let row = format!("9|2026-01-0{day}T01:00:00|00:01:00|10:00|2");
        fs::write(dir.path().join(file), format!("JobID|Submit|Elapsed|Timelimit|NNodes\n{row}\n"))
            .unwrap();
    }
    simulate(dir.path(), "--trace late early --nodes 2,4 --dispatch none --schedule s.csv")
        .unwrap();
    assert_says(&read(&dir, "s.csv"), "0,9,0,176400,176400,176460,2 1,9,1,3600,3600,3660,2");
}

#[test]
fn a_mistake_is_named_and_costs_no_file() {
    let dir = dir_with_log("log.swf");
    let log = read(&dir, "log.swf");
    fs::write(dir.path().join("bad.swf"), log.replace("86500", "86,500")).unwrap();
    fs::write(dir.path().join("kept.html"), "kept").unwrap();
    let cases = [
        (
            "--trace bad.swf --report kept.html",
            "cannot read bad.swf: line 4: field 2 is \"86,500\", not a number",
        ),
        (
            "--trace log.swf --schedule ./log.swf",
            "log.swf is a log to read, and will not be written over",
        ),
        ("--trace log.swf@9+1", "so its cluster is idle; the last was on day 1"),
        ("--trace log.swf --ours 1", "none of the jobs in those days would go through DecentSched"),
        ("--trace log.swf --report kept.html --schedule ./kept.html", "name the same file"),
        ("--trace log.swf@9", "FIRST_DAY+DAYS"),
        ("--trace log.swf --planner easy --reshape", "--reshape needs the default planner"),
        ("--trace log.swf --report no/such.html", "cannot write no/such.html"),
    ];
    for (words, message) in cases {
        assert_says(&simulate(dir.path(), words).unwrap_err(), message);
    }
    assert_eq!((read(&dir, "log.swf"), read(&dir, "kept.html")), (log, "kept".into()));
}

#[test]
fn a_made_up_workload_shows_its_progress_and_its_gain() {
    let words = "simulate --generate 2 --jobs 3000 --nodes 64 --moldable amdahl --queue dedicated --reshape --json";
    let done = Command::new(binaries().join("decent")).args(words.split(' ')).output().unwrap();
    assert_says(&String::from_utf8_lossy(&done.stderr), "Simulated 3000 of 6000 jobs (50%)");
    let figures: Value = serde_json::from_slice(&done.stdout).unwrap();
    assert!(
        figures["gain"].as_f64() > Some(2.0)
            && figures["ours"]["policy"]["reshapes"].as_u64() > Some(0),
        "{figures}"
    );
}

#[test]
fn the_report_is_one_tidy_page_whose_plots_a_browser_draws() {
    let dir = dir_with_log("<b>&.swf");
    let printed =
        simulate(dir.path(), "--trace <b>&.swf --moldable amdahl --report r.html").unwrap();
    let page = dir.path().join("r.html");
    output(Command::new("tidy").args(["-quiet", "-errors"]).arg(&page), "").unwrap();
    assert!(
        !["src=", "href=", "url(", "<script"]
            .iter()
            .any(|link| read(&dir, "r.html").contains(link))
    );

    let browse = |action: &str| {
        let mut browser = Command::new("chromium");
        browser.args(crate::browser::flags(&dir.path().join("profile")));
        output(browser.current_dir(&dir).arg(action).arg(&page), "").unwrap()
    };
    let dom = browse("--dump-dom");
    assert_says(&dom, printed.lines().last().unwrap());
    assert_says(&dom, "<td>0: &lt;b&gt;&amp;.swf</td>");
    let plots: Vec<&str> = dom.split("<svg").skip(1).collect();
    assert_eq!(plots.len(), 4);
    for (plot, colour) in plots.iter().flat_map(|plot| [(plot, "#0072B2"), (plot, "#E69F00")]) {
        assert!(plot.contains(colour) && !plot.contains("NaN"), "{plot}");
    }
}
