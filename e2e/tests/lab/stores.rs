//! The path of a checkpoint's data: damage, quotas, S3, and files that are left out or only grow.

use crate::harness::*;
use decent_model::Generation;
use decent_store::Store;
use std::os::unix::fs::FileExt;

/// Commits a new large file each time that it is told to, and says what it resumed from.
const ON_CALL: &str = r#"set -e; n=$(cat n 2>/dev/null || echo 0); echo "from $n"
until [[ -e ~/done ]]; do
  if [[ -e ~/call ]]; then mv ~/call ~/size; head -c $(<~/size) /dev/urandom >data; echo $((++n)) >n; decent-ckpt commit; fi
  sleep 0.05
done"#;

fn call(lab: &Lab, size: &str) {
    lab.shell("a", &format!("echo {size} >~/call.new; mv ~/call.new ~/call"));
}

fn commit(lab: &Lab, job: &str) -> Generation {
    let before = lab.await_phase("a", job, Phase::Running).generations;
    call(lab, "300K");
    lab.await_status("a", job, |status| status.generations > before).checkpoint.unwrap()
}

/// The copies below `dir` of a chunk that one checkpoint has and another lacks.
fn own_chunk(lab: &Lab, of: &Generation, not_of: Option<&Generation>, dir: &Path) -> Vec<PathBuf> {
    let find = |dir: &Path, name: String| {
        lab.shell("a", &format!("find {} -name {name}", dir.display()))
            .lines()
            .map(PathBuf::from)
            .collect::<Vec<_>>()
    };
    let chunks = |generation: &Generation| {
        let manifest = generation.snapshot.manifest;
        let path = find(&lab.dir.join("a/store"), format!("{manifest}.manifest")).remove(0);
        Store::new(path.parent().unwrap()).manifest(manifest).unwrap().chunks()
    };
    let shared = not_of.map(chunks).unwrap_or_default();
    let copies = find(dir, chunks(of).difference(&shared).next().unwrap().to_string());
    assert!(!copies.is_empty());
    copies
}

pub fn flip_a_bit(lab: &Lab, of: &Generation, not_of: Option<&Generation>, dir: &Path) {
    let copies = own_chunk(lab, of, not_of, dir);
    // Some are links to one file.
    let bytes = fs::read(&copies[0]).unwrap();
    for path in copies {
        let (file, at) = (fs::File::options().write(true).open(path).unwrap(), bytes.len() - 2);
        file.write_all_at(&[bytes[at] ^ 1], at as u64).unwrap();
    }
}

fn kill_sidecar(lab: &Lab) {
    lab.shell("a", "kill -KILL $(pgrep -f '^[^ ]*decent-ckpt run')");
}

#[test]
fn a_damaged_checkpoint_is_mended_or_passed_over_and_the_job_never_starts_again() {
    let lab = own_lab("--sites 1 --backend local");
    let (cluster, both) = (lab.dir.join("a/home"), lab.dir.join("a"));
    let resumes = |expected: &str| {
        until(expected, || {
            lab.decent("a", "logs frail").unwrap().replace("from ", "").replace('\n', " ")
                == expected
        })
    };
    submit(&lab, "frail", json!({"script": ON_CALL, "checkpoint": {"keep": 3}}));
    let [first, second, third] = [(); 3].map(|()| commit(&lab, "frail"));

    // A death in the middle of a checkpoint leaves the last one, which is mended from the origin.
    flip_a_bit(&lab, &third, Some(&second), &cluster);
    let store = run_dir(&lab, "frail").join("store").display().to_string();
    let dies = format!(
        "n=$(ls {store} | wc -l); pid=$(pgrep -f '^[^ ]*decent-ckpt run'); echo 200M >~/call.new; mv ~/call.new ~/call; until (($(ls {store} | wc -l) > n)); do :; done; kill -KILL $pid"
    );
    lab.shell("a", &dies);
    resumes("0 3 ");

    own_chunk(&lab, &third, Some(&second), &both)
        .iter()
        .for_each(|path| fs::remove_file(path).unwrap());
    kill_sidecar(&lab);
    resumes("0 3 2 ");
    let status = lab
        .await_status("a", "frail", |status| status.attempts.last().unwrap().passed_over.is_some());
    assert_says(
        status.attempts.last().unwrap().passed_over.as_ref().unwrap(),
        "checkpoint 3 cannot be used",
    );

    flip_a_bit(&lab, &second, Some(&first), &both);
    flip_a_bit(&lab, &first, None, &both);
    kill_sidecar(&lab);
    let status = lab.await_phase("a", "frail", Phase::Failed);
    assert_eq!(status.reason, Some(Failure::CheckpointsUnusable));
    assert!(status.attempts.iter().all(|attempt| !attempt.started_over));
    resumes("0 3 2 ");
}

#[test]
fn a_site_keeps_its_checkpoints_in_s3_within_a_quota_and_collects_the_rest() {
    let lab = own_lab("--sites 1 --backend local");
    let bucket = lab.start_s3("a", "jobs");
    let client = "AWS_ACCESS_KEY_ID=decent\nAWS_SECRET_ACCESS_KEY=decentsched\nAWS_ENDPOINT=http://127.0.0.1:9000\nAWS_ALLOW_HTTP=true";
    fs::write(lab.dir.join("a/operator.env"), client).unwrap();
    restart_operator(&lab, "a", "--s3=s3://jobs/site-a\n--job-quota=8Mi\n--retention=2s");
    let objects = |ending: &str| {
        lab.shell("a", &format!("find {} -path '*{ending}/xl.meta' | wc -l", bucket.display()))
            .trim()
            .parse::<u32>()
            .unwrap()
    };

    submit(&lab, "cloud", json!({"script": ON_CALL, "checkpoint": {}}));
    let last = [(); 4].map(|()| commit(&lab, "cloud"))[3].clone();
    until("all but two to be collected", || objects(".manifest") == 2);
    call(&lab, "12M");
    let status =
        lab.await_status("a", "cloud", |status| status.holding(CheckpointsFailing).is_some());
    assert_says(&status.holding(CheckpointsFailing).unwrap().message, "quota of 8Mi");
    assert_eq!(status.checkpoint, Some(last));
    let saved = tempfile::tempdir().unwrap();
    lab.decent("a", &format!("get --checkpoint cloud {}", saved.path().display())).unwrap();
    assert_eq!(read(&saved, "n"), "4\n");

    commit(&lab, "cloud");
    lab.patch("a", "djob/cloud", json!({"suspend": true})).unwrap();
    let saved = lab.await_status("a", "cloud", |status| {
        call(&lab, "300K");
        status.phase == Phase::Suspended
    });
    lab.shell("a", "touch ~/done");
    lab.patch("a", "djob/cloud", json!({"suspend": false})).unwrap();
    lab.await_phase("a", "cloud", Phase::Succeeded);
    assert_eq!(
        lab.decent("a", "logs cloud").unwrap(),
        format!("from 0\nfrom {}\n", saved.generations)
    );
    assert_eq!(read(lab.outputs("a", "cloud"), "n"), format!("{}\n", saved.generations));
    assert_eq!(lab.shell("a", "find ~/../store -name objects"), "");
    lab.kubectl("a", "delete djob cloud");
    until("the bucket to be emptied", || objects("site-a/*") == 0);
}

#[test]
fn a_file_that_only_grows_is_not_copied_for_the_next_piece_and_an_excluded_one_is_not_saved() {
    let lab = lab();
    lab.kubectl("a", "create configmap table --from-literal=table=given");
    let script = r#"set -e
        if [[ -z $DECENT_RESUMED ]]; then
            head -c 9M /dev/urandom >md.xtc; mkdir scratch; echo junk >scratch/big
            stat -c %i md.xtc >inode; md5sum md.xtc >sum; decent-ckpt commit
            echo unsaved >>md.xtc; sleep 1h
        fi
        md5sum -c sum; [[ $(stat -c %i md.xtc) == $(<inode) ]]; ls scratch; cat table"#;
    let spec = json!({
        "script": script,
        "inputs": [{"path": "table", "configMap": {"name": "table", "key": "table"}}],
        "checkpoint": {"appendOnly": ["*.xtc"], "exclude": ["scratch/", "table"]},
        "shapes": [{"nodes": 1, "walltime": "4s"}],
        "maxRunTime": "1h",
        "placement": on(&["a"]),
    });
    submit(&lab, "growing", spec);
    assert_eq!(
        lab.await_phase("a", "growing", Phase::Succeeded).checkpoint.unwrap().snapshot.files,
        3
    );
    assert_eq!(lab.decent("a", "logs growing").unwrap(), "md.xtc: OK\ngiven");
}
