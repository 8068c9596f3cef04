//! Files and variables, from where users keep them to the job and back.

use crate::harness::*;

fn await_stall(lab: &Lab, job: &str, words: &str) {
    lab.await_status("a", job, |status| {
        status.holding(Stalled).is_some_and(|it| it.message.contains(words))
    });
}

fn log_of(lab: &Lab, job: &str) -> String {
    lab.await_phase("a", job, Phase::Succeeded);
    lab.decent("a", &format!("logs {job}")).unwrap()
}

#[test]
fn local_files_are_sent_once_and_a_running_jobs_files_can_be_fetched() {
    let (lab, dir) = (lab(), tempfile::tempdir().unwrap());
    let decent =
        |words: &str| output(lab.decent_command("a").current_dir(&dir).args(words.split(' ')), "");
    let script = "#!/bin/bash\n#SBATCH -t 5\n./tools/check && echo half >progress\nuntil [[ -e go ]]; do sleep 0.1; done; seq 5; exit 7";
    fs::write(dir.path().join("run.sh"), script).unwrap();
    let make = "mkdir tools; head -c 40M /dev/urandom >'big ü'; sha256sum big* >sum; echo 'sha256sum -c sum' >tools/check; chmod +x tools/check";
    lab.shell("a", &format!("cd {}; {make}", dir.path().display()));
    assert_says(
        &decent("submit run.sh").unwrap_err(),
        "--cluster NAME (of a, b, c), or --anywhere",
    );
    assert_says(&decent("submit run.sh").unwrap_err(), "the script names tools/check");
    assert_says(&decent("submit run.sh --cluster d").unwrap_err(), "no Subsystem d");

    // As from Git: the manifest names the files by hash, and the job waits for them.
    let manifest = decent("submit run.sh --cluster b --input . --dry-run -o yaml").unwrap();
    lab.try_kubectl("a", &["apply", "-f", "-"], &manifest.replace('\n', "\r\n")).unwrap();
    until("it to say so", || decent("queue").unwrap().contains("decent upload run"));
    fs::write(dir.path().join("stray"), "").unwrap();
    assert_says(&decent("upload run").unwrap_err(), "no longer");
    fs::remove_file(dir.path().join("stray")).unwrap();
    decent("upload run").unwrap();
    until("it to be under way", || lab.decent("a", "logs run").unwrap().contains("big ü: OK"));
    until("its file", || files(lab.outputs("a", "run")) == ["progress"]);
    fs::write(run_dir(&lab, "run").join("work/go"), "").unwrap();
    assert_eq!(lab.await_phase("a", "run", Phase::Failed).exit_code, Some(7));
    assert_eq!(decent("logs run --tail 2").unwrap(), "4\n5\n");

    // The cluster has them now.
    let before = lab.bytes_sent("a");
    fs::write(dir.path().join("go"), "").unwrap();
    let again = lab
        .decent_command("a")
        .current_dir(&dir)
        .args("submit run.sh --cluster b --input . --wait --parsable".split(' '))
        .output()
        .unwrap();
    assert_eq!((again.status.code(), &again.stdout[..4]), (Some(7), &b"run-"[..]));
    assert!(lab.bytes_sent("a") - before < 10 << 20);
}

#[test]
fn inputs_come_from_https_s3_and_data_roots_and_outputs_go_to_the_last_two() {
    let lab = own_lab("--sites 2 --backend local");
    let (web, _bucket, root) =
        (lab.start_web("a"), lab.start_s3("a", "lake"), lab.dir.join("b/root"));
    let (shown, kept) = (web.display(), root.display());
    lab.shell("a", &format!("head -c 24M /dev/urandom >{shown}/files/slow/big; mkdir -p {kept}/set; echo kept >{kept}/set/note"));
    let sum = lab.shell("a", &format!("sha256sum <{shown}/files/slow/big"))[..64].to_owned();
    let fetch = |sum: &str| json!({"script": "sha256sum <big; mkdir d; echo 1 >d/x.txt; echo 2 >y.log", "inputs": [{"path": "big", "url": "https://localhost:4443/slow/big", "sha256": sum}]});
    let mut first = fetch(&sum);
    first["outputs"] = json!([{"url": "s3://lake/run", "secret": "lake", "include": ["*.txt"]}]);
    submit(&lab, "first", first);
    await_stall(&lab, "first", "--private-hosts");

    // The server dies in the middle, and the rest is asked for when it is back.
    fs::write(lab.dir.join("a/operator.env"), format!("SSL_CERT_FILE={shown}/ca.pem")).unwrap();
    restart_operator(&lab, "a", "--private-hosts=localhost,127.0.0.1");
    until("some of it", || {
        lab.shell("a", "find ~/../store -size +1M | wc -l").trim().parse::<u32>().unwrap() >= 2
    });
    lab.shell(
        "a",
        &format!("pid=$(<{shown}/pid); kill $pid; while [[ -e /proc/$pid ]]; do sleep 0.05; done"),
    );
    lab.start_web("a");
    assert_says(&log_of(&lab, "first"), &sum);
    assert!(read(&web, "access.log").contains("/slow/big 206"));
    let holds = |kind| lab.status("a", "first").unwrap().holding(kind).is_some();
    until("it to miss the Secret", || holds(Stalled));
    assert!(!holds(Complete));
    let keys =
        "--from-literal=AWS_ACCESS_KEY_ID=decent --from-literal=AWS_SECRET_ACCESS_KEY=decentsched";
    lab.kubectl("a", &format!("create secret generic lake {keys} --from-literal=AWS_ENDPOINT_URL=http://127.0.0.1:9000"));
    until("its outputs to be in S3", || holds(Complete));
    submit(&lab, "wrong", fetch(&"0".repeat(64)));
    await_stall(&lab, "wrong", &format!("its SHA-256 is {sum}"));

    let roots = json!([{"name": "project", "path": root, "writable": true}]);
    lab.patch("b", "subsystem/b", json!({"profile": {"dataRoots": roots}})).unwrap();
    let words = "submit --name second --cluster a --wait --input s3://lake/run/ --secret lake --input data:project/set --publish data:project/out";
    decent_with(
        &lab,
        &words.split(' ').collect::<Vec<_>>(),
        "#SBATCH -t 5\nfind run -type f | cat - set/note >seen",
    )
    .unwrap();
    assert_eq!(read(&root, "out/seen"), "run/d/x.txt\nkept\n");
    submit(
        &lab,
        "in-place",
        json!({"script": "cat $DECENT_DATA_PROJECT/set/note", "dataRoots": ["project"]}),
    );
    assert_eq!(
        (log_of(&lab, "in-place"), lab.status("a", "in-place").unwrap().subsystem),
        ("kept\n".into(), "b".parse().ok())
    );
}

#[test]
fn a_secret_leaves_its_site_only_if_it_is_marked_and_shows_nowhere() {
    let (lab, value) = (lab(), "hunter-7f3a9c");
    lab.kubectl("a", &format!("create secret generic licence --from-literal=KEY={value}"));
    lab.kubectl("a", "create configmap settings --from-literal=MODE=fast");
    let script = "echo $MODE ${#KEY}; touch ready; until [[ -e go ]]; do sleep 0.1; done";
    let from = json!([{"secretRef": {"name": "licence"}}, {"configMapRef": {"name": "settings"}}]);
    submit(&lab, "keyed", json!({"script": script, "envFrom": from, "placement": on(&["b"])}));
    await_stall(&lab, "keyed", "decentsched.io/export");
    assert_eq!(held_placements(&lab, "b"), 0);
    lab.kubectl("a", "annotate secret licence decentsched.io/export=b");
    lab.await_phase("a", "keyed", Phase::Running);
    until("it to run", || run_dir(&lab, "keyed").join("work/ready").exists());
    for site in ["a", "b"] {
        let seen = [
            lab.kubectl(site, "get djobs,events -A -o yaml"),
            lab.shell(site, "ps -eww -o args; scontrol -d show job; cat ~/../*.log"),
        ];
        assert!(seen.iter().all(|text| !text.contains(value)), "{seen:?}");
    }
    fs::write(run_dir(&lab, "keyed").join("work/go"), "").unwrap();
    assert_eq!(log_of(&lab, "keyed"), "fast 13\n");
    until("the cluster to forget it", || {
        lab.try_shell("b", &format!("grep -rqs {value} ~ ~/../store ~/../slurm")).is_err()
    });
    lab.kubectl("a", "delete secret/licence configmap/settings");
}
