//! The lab's own promises.

use crate::harness::*;
use rustix::process::Signal;
use std::{os::unix::process::CommandExt, process::Command};

/// The processes whose command line or environment names a directory.
fn processes_of(dir: &Path) -> Vec<i32> {
    let dir = dir.to_str().unwrap();
    let names = |pid: i32, file| {
        fs::read(format!("/proc/{pid}/{file}"))
            .is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(dir))
    };
    procfs::process::all_processes()
        .unwrap()
        .flatten()
        .map(|process| process.pid)
        .filter(|&pid| names(pid, "cmdline") || names(pid, "environ"))
        .collect()
}

#[test]
fn sites_and_nodes_are_apart_and_only_the_apiservers_show_outside() {
    let lab = lab();
    let mut spaces: Vec<String> = ["a", "b", "a1", "a2"]
        .iter()
        .flat_map(|place| {
            lab.shell(place, "hostname; readlink /proc/self/ns/{net,uts,pid}")
                .lines()
                .map(String::from)
                .collect::<Vec<_>>()
        })
        .collect();
    spaces.extend(
        ["net", "uts", "pid"].map(|kind| {
            fs::read_link(format!("/proc/self/ns/{kind}")).unwrap().display().to_string()
        }),
    );
    assert_eq!(
        spaces.iter().collect::<std::collections::HashSet<_>>().len(),
        spaces.len(),
        "{spaces:?}"
    );

    let (ours, sockets) =
        (processes_of(&lab.dir), output(Command::new("ss").arg("-Hltunp"), "").unwrap());
    let listening: Vec<&str> = sockets
        .lines()
        .filter(|line| ours.iter().any(|pid| line.contains(&format!("pid={pid},"))))
        .collect();
    assert!(
        listening.len() == 3
            && listening
                .iter()
                .all(|line| line.contains(" 127.0.0.1:") && line.contains("lab-gate")),
        "{listening:#?}"
    );

    lab.ctl("heat a2 91.5");
    assert_eq!(
        ["a2", "a1"].map(|node| lab.shell(node, "cat /sys/class/hwmon/*/temp1_input")),
        ["91500\n", "45000\n"]
    );
    lab.ctl("kill-site c");
    assert!(!lab.dir.join("c").exists() && lab.try_shell("c", "true").is_err());
}

#[test]
fn a_lab_beside_another_leaves_nothing_after_down_an_interrupt_or_its_owners_death() {
    let other = lab();
    for how in ["down", "interrupt", "owner"] {
        let parent = tempfile::tempdir().unwrap();
        let dir = parent.path().join("lab");
        let lab = || {
            // A test that runs in the background would pass on its deafness to Ctrl-C.
            let mut lab = Command::new("env");
            lab.arg("--default-signal=INT").arg(repo().join("e2e/lab"));
            lab.env("DECENT_BIN", binaries()).arg("--dir").arg(&dir).process_group(0);
            lab
        };
        let mut owner = Command::new("sleep").arg("600").spawn().unwrap();
        let mut up = lab()
            .args(["up", "--sites", "1", "--nodes", "1", "--owner", &owner.id().to_string()])
            .spawn()
            .unwrap();
        if how == "interrupt" {
            until("the lab to be half up", || dir.join("a/apiserver.pid").exists());
            rustix::process::kill_process_group(rustix::process::Pid::from_child(&up), Signal::INT)
                .unwrap();
        }
        assert_eq!(up.wait().unwrap().success(), how != "interrupt");
        match how {
            "down" => assert!(lab().arg("down").status().unwrap().success()),
            "owner" => owner.kill().and_then(|()| owner.wait()).map(drop).unwrap(),
            _ => {}
        }
        until(&format!("nothing to be left after {how}"), || {
            !dir.exists() && processes_of(&dir).is_empty()
        });
        owner.kill().and_then(|()| owner.wait()).unwrap();
    }
    submit(&other, "unharmed", json!({"script": "true"}));
    other.await_phase("a", "unharmed", Phase::Succeeded);
}
