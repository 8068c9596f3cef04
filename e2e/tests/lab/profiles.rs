//! What a cluster's profile does for a job, and how its agent behaves on a shared login node.

use crate::harness::*;

#[test]
fn a_job_that_names_nothing_of_the_site_gets_its_account_partition_modules_gpus_and_scratch() {
    let lab = own_lab("--sites 1 --nodes 2 --gpus a100:2");
    lab.shell("a", "echo 'PartitionName=short Nodes=ALL MaxTime=10' >>$SLURM_CONF");
    lab.ctl("kill-slurmctld a");
    lab.ctl("start a");
    // As a site's login scripts define it.
    fs::write(lab.dir.join("a/home/.bash_profile"), "module() { export LOADED=\"$*\"; }").unwrap();
    let scratch = lab.dir.join("a/fast");
    fs::create_dir(&scratch).unwrap();
    let profile = json!({"account": "chem", "partition": "short,main", "scratch": scratch, "maxRunning": 1,
        "gpuTypes": [{"name": "ampere", "native": "a100"}], "software": [{"name": "tool", "modules": ["gcc/13", "tool/2"]}]});
    profile
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(part, value)| set_profile(&lab, part, value.clone()));

    let script = "#!/bin/bash\n#SBATCH -A other --comment='a; b' --gres=gpu:Ampere:2\n\
        echo $LOADED $(squeue -h -j $SLURM_JOB_ID -o '%a %P %b %k') $(sleep 1; squeue -h -t PD,R | wc -l) $PWD";
    for (name, time) in [("brief", "2"), ("long", "60")] {
        decent_with(&lab, &["submit", "--name", name, "-t", time, "--software", "TOOL"], script)
            .unwrap();
    }
    for (name, partition) in [("brief", "short"), ("long", "main")] {
        lab.await_phase("a", name, Phase::Succeeded);
        let log = lab.decent("a", &format!("logs {name}")).unwrap();
        assert_says(
            &log,
            &format!(
                "load gcc/13 tool/2 chem {partition} gres:gpu:a100:2 a; b 1 {}/",
                scratch.display()
            ),
        );
    }
    assert_says(&lab.decent("a", "clusters").unwrap(), "a here Slurm Ready 2");
}

#[test]
fn a_job_or_each_of_its_tasks_runs_in_a_container() {
    let (lab, tools) = (own_lab("--sites 1 --nodes 2"), repo().join(".tools/apptainer/bin"));
    let image = lab.dir.join("a/image");
    let make = "mkdir -p bin etc; cp /bin/busybox bin; for name in sh cat; do ln -s busybox bin/$name; done; echo inside >marker";
    lab.shell("a", &format!("mkdir {0}; cd {0}; {make}", image.display()));
    submit(
        &lab,
        "whole",
        json!({"script": "#!/bin/sh\ncat /marker >found", "container": {"image": image}}),
    );
    let status =
        lab.await_status("a", "whole", |status| reason(status, Stalled) == Some("NoClusterFits"));
    assert_says(&status.holding(Stalled).unwrap().message, "no Apptainer");
    set_profile(
        &lab,
        "apptainer",
        json!({"setup": format!("PATH={}:$PATH", tools.display()), "command": ["apptainer", "exec", "--userns"]}),
    );
    let (shapes, container) =
        (json!([{"nodes": 2, "walltime": "1h"}]), json!({"image": image, "scope": "Tasks"}));
    submit(
        &lab,
        "tasks",
        json!({"script": "[[ ! -e /marker ]] && $DECENT_MPIRUN cat /marker >found", "shapes": shapes, "container": container}),
    );
    for (name, found) in [("whole", "inside\n"), ("tasks", "inside\ninside\n")] {
        lab.await_phase("a", name, Phase::Succeeded);
        assert_eq!(read(lab.outputs("a", name), "found"), found);
    }
}

#[test]
fn an_agent_under_cron_and_behind_a_proxy_runs_many_jobs_on_one_query() {
    let lab = own_lab("--sites 1");
    lab.ctl("kill-agent a");
    let settings = "Port 3128\nListen 127.0.0.1\nLogLevel Connect\nLogFile \"/dev/shm/proxy.log\"\nBasicAuth me word\n";
    fs::write(lab.dir.join("a/home/proxy.conf"), settings).unwrap();
    let token = lab.shell(
        "a",
        "tinyproxy -c ~/proxy.conf &>/dev/null; decent-operator invite a --address 10.77.0.1:7443",
    );
    for command in ["squeue", "sinfo", "scontrol", "sacct"] {
        wrap(
            &lab,
            "a",
            command,
            "[[ -n $SLURM_JOB_ID ]] || basename $REAL >>$HERE/calls; exec $REAL \"$@\"",
        );
    }
    let arrange = format!(
        "export HTTPS_PROXY=http://me:word@127.0.0.1:3128; decent-agent enrol <<<{token}
        mkdir -p /var/spool/cron/crontabs; echo '@daily true' | crontab -
        for _ in 1 2; do decent-agent autostart cron -- --poll 1h --spool-delay 2s; done"
    );
    lab.shell("a", &arrange);
    assert_eq!(lab.shell("a", "crontab -l").lines().count(), 3);
    // cron runs the line for a reboot when it first starts with an empty /run.
    lab.shell("a", "mount -t tmpfs tmpfs /run; cron &>/dev/null");

    submit(&lab, "many", json!({"script": "true", "array": {"indices": "1-24"}}));
    lab.await_phase("a", "many", Phase::Succeeded);
    assert_eq!(
        read(lab.dir.join("a/bin"), "calls").matches("squeue").count(),
        1,
        "{}",
        read(lab.dir.join("a/bin"), "calls")
    );
    assert!(lab.shell("a", "grep -c 'CONNECT 10.77.0.1:7443' /dev/shm/proxy.log").trim() >= "2");
    // The line that cron runs every five minutes starts no second agent.
    assert_eq!(lab.shell("a", "sh ~/.decentsched/start.sh; pgrep -c decent-agent"), "1\n");
    lab.shell("a", "decent-agent autostart cron --remove");
    assert_eq!(lab.shell("a", "crontab -l"), "@daily true\n");
}
