//! Unmodified programs under real DMTCP.

use crate::harness::*;

pub fn under_dmtcp(script: &str, nodes: u32) -> Value {
    json!({
        "script": script,
        "shapes": [{"nodes": nodes, "walltime": "1h"}],
        "resources": {"tasksPerNode": 2},
        "checkpoint": {"engine": "DMTCP", "interval": "2s"},
    })
}

/// Runs `line` from a on 2 nodes of b, and cuts the power of one of its nodes, four times. The last
/// node of b has it to itself, and then it goes to a, on a node for each of its `groups`. `$STEPS` is more than it can take: it is stopped
/// by the file STOP. `files` must then equal those of an undisturbed run of as many steps.
fn survive(name: &str, (line, plain): (&str, &str), groups: u32, files: &[&str]) {
    for run in 0..std::env::var("SURVIVAL_RUNS").map_or(1, |runs| runs.parse().unwrap()) {
        let lab = dmtcp_lab(None);
        restart_operator(&lab, "a", "--review-interval=2s");
        let mut spec = under_dmtcp(&format!("STEPS=100000000\n{line}"), 2);
        // Without a lease, a job that has lost a node may not leave its cluster for two minutes.
        spec["failover"] = "Automatic".into();
        start_on(&lab, name, spec, "b", &[]);
        // The log is never rolled back, so no checkpoint that is used may be from before that line.
        until("it to begin", || {
            lab.decent("a", &format!("logs {name}")).is_ok_and(|log| log.contains("began"))
        });
        await_checkpoint(&lab, name);
        for kill in 0..4 {
            let nodes = nodes_of(&lab, &await_checkpoint(&lab, name));
            // At some moment between two checkpoints, or during one.
            std::thread::sleep(Duration::from_millis((run * 4 + kill) * 317 % 2500));
            if kill == 3 {
                lab.patch("a", &format!("djob/{name}"), json!({"placement": on(&["a", "b"])}))
                    .unwrap();
            }
            lab.ctl(&format!("kill-node {}", nodes[(run + kill) as usize % nodes.len()]));
            lab.await_status("a", name, |status| {
                status.attempts.iter().filter(|it| it.started_at.is_some()).count() as u64
                    == kill + 2
            });
        }
        await_checkpoint(&lab, name);
        fs::write(run_dir(&lab, name).join("work/STOP"), "").unwrap();
        let status = lab.await_phase("a", name, Phase::Succeeded);
        let ran = status.attempts.iter().filter(|attempt| attempt.started_at.is_some());
        let ran: Vec<_> = ran
            .map(|it| (&*it.subsystem, it.nodes, it.restored_from.is_some(), it.reason.unwrap()))
            .collect();
        let lost = |nodes, restored| ("b", nodes, restored, Ending::NodeFailure);
        assert_eq!(
            ran,
            [
                lost(2, false),
                lost(2, true),
                lost(2, true),
                lost(1, true),
                ("a", groups, true, Ending::Succeeded)
            ]
        );
        let log = lab.decent("a", &format!("logs {name}")).unwrap();
        assert_eq!(log.matches("began").count(), 1, "{log}");

        let (outputs, reference) = (lab.outputs("a", name), tempfile::tempdir().unwrap());
        let steps = last_step(outputs.path());
        lab.shell("a1", &format!("cd {}; STEPS={steps}; {plain}", reference.path().display()));
        for file in files {
            assert!(
                fs::read(outputs.path().join(file)).unwrap()
                    == fs::read(reference.path().join(file)).unwrap(),
                "{file} differs"
            );
        }
        println!(
            "{name}, run {}: survived 4 of 4 kills, and is identical after {steps} steps",
            run + 1
        );
    }
}

fn last_step(dir: &Path) -> u64 {
    read(dir, "steps").lines().last().unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

fn deck(name: &str) -> String {
    repo().join("e2e/decks").join(name).display().to_string()
}

#[test]
#[cfg_attr(not(dmtcp), ignore = "dmtcp_launch is not on PATH")]
fn lammps_survives_the_loss_of_four_nodes() {
    // It stops only at a step that it prints, which it may print twice.
    let rest = format!(
        "lmp -in {} -screen none -var steps $STEPS -var every 100000000 -var poll 100; grep -E '^ *[0-9]+( +[-0-9.e]+){{4}} *$' log.lammps | uniq >steps",
        deck("in.melt")
    );
    let (line, plain) = (
        format!("set -e; echo began; $DECENT_MPIRUN {rest}"),
        format!("mpirun -n 4 --bind-to none {rest}"),
    );
    survive("lammps", (&line, &plain), 2, &["steps", "traj.dump", "last.restart"]);
}

#[test]
#[cfg_attr(not(dmtcp), ignore = "dmtcp_launch is not on PATH")]
fn an_mpich_program_survives_the_loss_of_four_nodes() {
    let build = format!("mpicc.mpich -O2 -o waves {}", deck("waves.c"));
    let (line, plain) = (
        format!("{build} && srun ./waves $STEPS"),
        format!("{build} && mpiexec.hydra -launcher fork -n 4 ./waves $STEPS"),
    );
    survive("mpich", (&line, &plain), 2, &["steps"]);
}

#[test]
#[cfg_attr(not(dmtcp), ignore = "dmtcp_launch is not on PATH")]
fn an_mpich_program_ends_every_time() {
    let lab = dmtcp_lab(None);
    let script = format!(
        "set -e; mpicc.mpich -O2 -o waves {}; for _ in {{1..10}}; do srun ./waves 20; done",
        deck("waves.c")
    );
    submit(&lab, "ending", under_dmtcp(&script, 2));
    lab.await_phase("a", "ending", Phase::Succeeded);
    assert_eq!(lab.decent("a", "logs ending").unwrap(), "began\n".repeat(10));
}

#[test]
#[cfg_attr(not(dmtcp), ignore = "dmtcp_launch is not on PATH")]
fn a_python_script_survives_the_loss_of_four_nodes() {
    let line = format!("/usr/bin/python3 {} $STEPS", deck("walk.py"));
    survive("python", (&line, &line), 1, &["steps", "latest"]);
}

/// Returns once the job has taken a checkpoint there.
fn relocate(lab: &Lab, job: &str, to: &str) {
    lab.decent("a", &format!("migrate {job} --to {to} --wait")).unwrap();
    await_checkpoint(lab, job);
}

#[test]
#[cfg_attr(not(dmtcp), ignore = "dmtcp_launch is not on PATH")]
fn a_scripts_own_launchers_come_under_dmtcp_before_and_after_a_move() {
    let lab = dmtcp_lab(None);
    let script = r#"set -e
        note() { sort | xargs echo >>notes; }
        launch() {
            sort -u $DECENT_NODEFILE | note
            /usr/bin/srun --mpi=none -n 3 bash -c 'echo $SLURM_PROCID@$(hostname)' | note
            mpirun -hostfile $DECENT_NODEFILE -n 4 hostname | note
            mpiexec.hydra -n 4 hostname | note
            echo in | ssh -o BatchMode=yes $(tail -1 $DECENT_NODEFILE) 'cat; hostname' | note
            srun --mpi=none bash -c 'exit $SLURM_PROCID' || echo $? | note
        }
        launch
        deck=$(mktemp); exec 7>$deck; echo 'print "still here"' >&7
        srun --mpi=none bash -c 'touch ready; until [[ -e go ]]; do sleep 0.2; done; echo $SLURM_PROCID@$(hostname)' | note
        launch
        mpirun -n 4 lmp -log none <$deck | grep still | note"#;
    start_on(&lab, "own", under_dmtcp(script, 2), "a", &["b"]);
    until("the first launches", || run_dir(&lab, "own").join("work/ready").exists());
    relocate(&lab, "own", "b");
    fs::write(run_dir(&lab, "own").join("work/go"), "").unwrap();
    lab.await_phase("a", "own", Phase::Succeeded);
    let launches =
        |on: &str| "a1 a2\n0@S1 1@S1 2@S2\nS1 S1 S2 S2\nS1 S1 S2 S2\nS2 in\n3\n".replace('S', on);
    let outputs = lab.outputs("a", "own");
    assert!(!outputs.path().join(".decent-tmp").exists());
    assert_eq!(
        read(outputs, "notes"),
        format!("{}0@b1 1@b1 2@b2 3@b2\n{}still here\n", launches("a"), launches("b"))
    );
}

#[test]
#[cfg_attr(not(dmtcp), ignore = "dmtcp_launch is not on PATH")]
fn what_cannot_be_saved_is_named_and_an_exit_code_is_the_jobs_own() {
    let lab = dmtcp_lab(None);
    let refused = [
        ("option", "srun --multi-prog tasks; true", "its option --multi-prog"),
        ("outsider", "ssh elsewhere true; true", "elsewhere is not one of the job's nodes"),
    ];
    refused.iter().for_each(|(name, script, _)| submit(&lab, name, under_dmtcp(script, 1)));
    submit(&lab, "ninety-nine", under_dmtcp("timeout 1 sleep 1h; echo $?; exit 99", 1));
    let script = "echo '#include <unistd.h>\nint main() { while (access(\"go\", 0)) usleep(9999); }' | cc -xc -static -o fixed -; ./fixed; sleep 1h";
    submit(&lab, "static", under_dmtcp(script, 1));
    let mut restless =
        under_dmtcp("until [[ -e go ]]; do srun -N2 --mpi=none true; done; sleep 1h", 2);
    (restless["checkpoint"]["stopTimeout"], restless["checkpoint"]["interval"]) =
        ("5s".into(), "4s".into());
    submit(&lab, "restless", restless);

    for (name, _, words) in refused {
        assert_says(&lab.await_phase("a", name, Phase::Failed).message.unwrap(), words);
    }
    let status = lab.await_phase("a", "ninety-nine", Phase::Failed);
    assert_eq!((status.exit_code, endings(&status)), (Some(99), vec![Ending::Failed]));
    assert_eq!(lab.decent("a", "logs ninety-nine").unwrap(), "124\n");
    for (name, words) in [("static", "fixed on"), ("restless", "always starting or ending")] {
        let status =
            lab.await_status("a", name, |status| status.holding(CheckpointsFailing).is_some());
        assert_says(&status.holding(CheckpointsFailing).unwrap().message, words);
        fs::write(run_dir(&lab, name).join("work/go"), "").unwrap();
        assert!(await_checkpoint(&lab, name).attempts.len() == 1);
    }
}

#[test]
#[cfg_attr(not(dmtcp), ignore = "dmtcp_launch is not on PATH")]
fn an_account_without_root_runs_it_and_no_other_can_reach_its_coordinator() {
    let lab = dmtcp_lab(Some("--sites 1 --nodes 2"));
    dmtcp_without_root(&lab);
    submit(&lab, "private", under_dmtcp("srun --mpi=none sleep 1h", 2));
    await_checkpoint(&lab, "private");
    for node in ["a1", "a2"] {
        let listeners =
            lab.shell(node, "ss -Hltnp | grep -E 'decent-ckpt|dmtcp' | awk '{ print $4 }'");
        let answers = |account: &str| {
            let ask = |listener: &&str| {
                let (host, port) = listener.rsplit_once(':').unwrap();
                let line = format!(
                    "cd /; setpriv --reuid {account} timeout 3 dmtcp_command -h {host} -p {port} -s"
                );
                lab.try_shell(node, &line).is_ok_and(|said| said.contains("RUNNING"))
            };
            listeners.lines().filter(ask).count()
        };
        assert_eq!((answers("nobody"), answers("daemon")), (1, 0), "{node} listens on {listeners}");
    }
    assert!(lab.try_shell("a1", "setpriv --reuid daemon ls /dev/shm/decent.*").is_err());
    lab.patch("a", "djob/private", json!({"suspend": true})).unwrap();
    lab.await_phase("a", "private", Phase::Suspended);
    lab.patch("a", "djob/private", json!({"suspend": false})).unwrap();
    assert_eq!(endings(&await_checkpoint(&lab, "private")), [Ending::Vacated]);
}

#[test]
#[cfg_attr(not(mana), ignore = "mana_launch is not on PATH")]
fn under_mana_an_mpich_program_goes_from_two_nodes_onto_one() {
    let (lab, build) = (dmtcp_lab(Some("--sites 1 --nodes 2")), tempfile::tempdir().unwrap());
    let dir = build.path().display();
    lab.shell(
        "a",
        &format!(
            "cd {dir}; ln -s /usr/bin/mpicc.mpich mpicc; ./mpicc -O2 -o waves {}",
            deck("waves.c")
        ),
    );
    // The lab's nodes share a kernel, which UCX would take for shared memory.
    let setup = format!("export UCX_TLS=tcp,self PATH={MANA_BIN}:{dir}:$PATH");
    set_profile(
        &lab,
        "software",
        json!([{"name": "mana", "setup": setup, "launcher": "srun --mpi=pmi2"}]),
    );
    let mut spec = under_dmtcp("", 2);
    spec.as_object_mut().unwrap().remove("script");
    (spec["command"], spec["software"]) = (json!(["waves", "100000000"]), json!(["mana"]));
    spec["checkpoint"]["mpi"] = "MANA".into();
    submit(&lab, "mana", spec);
    await_checkpoint(&lab, "mana");
    lab.ctl("kill-node a1");
    lab.await_status("a", "mana", |status| status.attempts.len() == 2);
    assert_eq!(await_checkpoint(&lab, "mana").nodes, Some(1));
    fs::write(run_dir(&lab, "mana").join("work/STOP"), "").unwrap();
    lab.await_phase("a", "mana", Phase::Succeeded);
    let outputs = lab.outputs("a", "mana");
    lab.shell(
        "a2",
        &format!(
            "cd {dir}; mpiexec.hydra -launcher fork -n 4 ./waves {}",
            last_step(outputs.path())
        ),
    );
    assert!(read(&outputs, "steps") == read(&build, "steps"));
    assert_eq!(lab.decent("a", "logs mana").unwrap().matches("began").count(), 1);
}
