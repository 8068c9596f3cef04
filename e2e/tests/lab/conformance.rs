//! One suite that every back end passes, each on the real thing.

use crate::harness::*;

struct Cluster {
    lab: Borrowed,
    backend: &'static str,
}

impl Cluster {
    fn log_of(&self, name: &str) -> String {
        self.lab.await_phase("a", name, Phase::Succeeded);
        self.lab.decent("a", &format!("logs {name}")).unwrap()
    }

    fn submit_script(&self, name: &str, script: &str) {
        decent_with(&self.lab, &["submit", "--name", name], script).unwrap();
    }

    /// The ids of the jobs that the batch system itself has queued or running.
    fn live(&self) -> String {
        let listing = match self.backend {
            "slurm" => "squeue -h -o %i",
            "local" => "pgrep -f '^[^ ]*decent-ckpt run' || true",
            _ => "qselect -s HQRTW",
        };
        self.lab.shell("a", listing)
    }

    fn ends_are_told_apart(&self) {
        let text = "a 'b' \"c\" $(d); `e`\n#PBS -l nodes=9,é";
        let spec = json!({"script": "printf %s \"$TEXT|$1\"", "args": [text], "env": [{"name": "TEXT", "value": text}]});
        submit(&self.lab, "text", spec);
        submit(&self.lab, "three", json!({"script": "exit 3"}));
        submit(
            &self.lab,
            "late",
            json!({"script": "sleep 1h", "shapes": [{"nodes": 1, "walltime": "2s"}]}),
        );
        assert_eq!(self.log_of("text"), format!("{text}|{text}"));
        let [three, late] =
            ["three", "late"].map(|name| self.lab.await_phase("a", name, Phase::Failed));
        assert_eq!(
            (three.exit_code, three.reason, late.reason),
            (Some(3), Some(Failure::Error), Some(Failure::Walltime))
        );
        assert!(three.attempts[0].native_id.is_some());
    }

    fn scripts_find_their_own_dialect(&self) {
        let slurm = "#!/bin/bash -l\n#SBATCH -N2 --ntasks-per-n 2 -t 5 --mem=1G -J 'a b' -o 'logs/%x %a.out' -a 7\n\
            echo $SLURM_JOB_NAME $SLURM_ARRAY_TASK_ID $SLURM_JOB_NUM_NODES $SLURM_NTASKS $SLURM_MEM_PER_NODE ${SLURM_JOB_ID:+id}\n\
            srun bash -c 'echo $SLURM_PROCID' | sort | xargs";
        let pbs = "#PBS -l select=2:ncpus=2:mpiprocs=2,walltime=300 -N relax -J 3-3\ncd $PBS_O_WORKDIR\n\
            echo $PBS_JOBNAME $PBS_ARRAY_INDEX $PBS_ARRAYID $(wc -l <$PBS_NODEFILE) ${PBS_JOBID:+id}\n\
            mpirun --bind-to none -n 4 hostname | sort | uniq -c | awk '{ print $1 }' | xargs";
        // The local back end's nodes are all one host.
        let (nodes, spread) = if self.backend == "local" { (1, "4") } else { (2, "2 2") };
        self.submit_script("slurm", slurm);
        self.submit_script("pbs", pbs);
        let expected = format!("a b 7 {nodes} 4 1024 id\n0 1 2 3\n");
        assert_eq!(self.log_of("slurm"), expected);
        assert_eq!(read(self.lab.outputs("a", "slurm"), "7/logs/a b 7.out"), expected);
        assert_eq!(self.log_of("pbs"), format!("relax 3 3 4 id\n{spread}\n"));
    }

    fn jobs_leave_the_queue_and_outlive_the_agent(&self) {
        let (lab, whole) = (&self.lab, |nodes: &[u32]| {
            let shapes: Vec<_> = nodes
                .iter()
                .map(|nodes| json!({"nodes": nodes, "walltime": format!("{}m", 600 / nodes)}))
                .collect();
            json!({"script": "until [[ -e go ]]; do sleep 0.1; done", "shapes": shapes, "resources": {"tasksPerNode": 8}})
        });
        submit(lab, "first", whole(&[3]));
        lab.await_phase("a", "first", Phase::Running);
        for name in ["dropped", "held"] {
            submit(lab, name, whole(&[1, 3]));
            lab.await_phase("a", name, Phase::Queued);
        }
        lab.ctl("kill-agent a");
        lab.ctl("start a");
        lab.decent("a", "cancel dropped").unwrap();
        lab.decent("a", "suspend held").unwrap();
        assert_eq!(lab.await_phase("a", "dropped", Phase::Failed).reason, Some(Failure::Cancelled));
        lab.await_phase("a", "held", Phase::Suspended);
        until("only the first to be left", || self.live().lines().count() == 1);
        fs::write(run_dir(lab, "first").join("work/go"), "").unwrap();
        assert_eq!(endings(&lab.await_phase("a", "first", Phase::Succeeded)), [Ending::Succeeded]);
        lab.decent("a", "resume held").unwrap();
        lab.await_phase("a", "held", Phase::Running);
        lab.decent("a", "cancel --all").unwrap();
        assert_eq!(
            endings(&lab.await_phase("a", "held", Phase::Failed)).pop(),
            Some(Ending::Cancelled)
        );
        until("the queue to be empty", || self.live().is_empty());
    }

    fn a_job_resumes_when_a_node_is_lost(&self) {
        let script =
            "[[ -e saved ]] && exit; tail -1 $DECENT_NODEFILE >saved; decent-ckpt commit; sleep 1h";
        submit(
            &self.lab,
            "frail",
            json!({"script": script, "shapes": [{"nodes": 2, "walltime": "1h"}], "checkpoint": {}}),
        );
        self.lab.await_status("a", "frail", |status| status.checkpoint.is_some());
        self.lab.ctl(&format!("kill-node {}", read(run_dir(&self.lab, "frail"), "work/saved")));
        let status = self.lab.await_phase("a", "frail", Phase::Succeeded);
        assert_eq!(endings(&status), [Ending::NodeFailure, Ending::Succeeded]);
    }
}

fn conforms(backend: &'static str) {
    let cluster =
        Cluster { lab: own_lab(&format!("--sites 1 --nodes 3 --backend {backend}")), backend };
    cluster.ends_are_told_apart();
    cluster.scripts_find_their_own_dialect();
    cluster.jobs_leave_the_queue_and_outlive_the_agent();
    if backend != "local" {
        cluster.a_job_resumes_when_a_node_is_lost();
    }
}

#[test]
fn slurm_conforms() {
    conforms("slurm");
}

#[test]
fn the_local_back_end_conforms() {
    conforms("local");
}

#[test]
#[cfg_attr(not(torque), ignore = "TORQUE's qsub is not on PATH")]
fn torque_conforms() {
    conforms("torque");
}

#[test]
#[cfg_attr(not(openpbs), ignore = "OpenPBS's qsub is not on PATH")]
fn openpbs_conforms() {
    conforms("openpbs");
}

/// From one account on Slurm to another on PBS, and then off a node that dies.
fn dmtcp_carries_a_job_to(backend: &str) {
    let lab = dmtcp_lab(Some(&format!("--sites 2 --backend slurm,{backend}")));
    dmtcp_without_root(&lab);
    let script = r#"#PBS -l nodes=2:ppn=1,walltime=3600 -j oe -o steps
        echo began on $(<$PBS_NODEFILE)
        mpirun -n 2 bash -c 'until [[ -e go ]]; do [[ $OMPI_COMM_WORLD_RANK == 1 ]] || echo $((++n)); sleep 0.2; done; hostname >end.$OMPI_COMM_WORLD_RANK'
        echo ended on $(<$PBS_NODEFILE)"#;
    let manifest = decent_with(
        &lab,
        &["submit", "--name", "far", "--checkpoint", "dmtcp", "--dry-run", "-o", "json"],
        script,
    );
    let mut spec = serde_json::from_str::<Value>(&manifest.unwrap()).unwrap()["spec"].take();
    spec["checkpoint"]["interval"] = "2s".into();
    start_on(&lab, "far", spec, "a", &["b"]);
    until("it to count", || lab.decent("a", "logs far").is_ok_and(|log| log.contains("\n3\n")));
    lab.decent("a", "migrate far --to b --wait").unwrap();
    await_checkpoint(&lab, "far");
    let lost = read(run_dir(&lab, "far"), "nodefile.pbs").lines().last().unwrap().to_owned();
    lab.ctl(&format!("kill-node {lost}"));
    lab.await_status("a", "far", |status| status.attempts.len() == 3);
    await_checkpoint(&lab, "far");
    fs::write(run_dir(&lab, "far").join("work/go"), "").unwrap();
    let status = lab.await_phase("a", "far", Phase::Succeeded);
    assert_eq!((clusters(&status), status.nodes), (vec!["a", "b", "b"], Some(2)));
    assert_eq!(endings(&status), [Ending::Vacated, Ending::NodeFailure, Ending::Succeeded]);

    let outputs = lab.outputs("a", "far");
    let ends = ["end.0", "end.1"].map(|file| read(&outputs, file).trim().to_owned());
    assert!(
        ends[0] != ends[1] && ends.iter().all(|node| node.starts_with('b') && *node != lost),
        "{ends:?}"
    );
    // Open MPI remarks that `nobody` has no shell.
    let steps: String = read(&outputs, "steps")
        .split_inclusive('\n')
        .filter(|line| !line.contains("unhandled shell"))
        .collect();
    let counted: String = (1..steps.lines().count() - 1).map(|step| format!("{step}\n")).collect();
    assert_eq!(steps, format!("began on a1 a2\n{counted}ended on a1 a2\n"));
}

#[test]
#[cfg_attr(not(all(torque, dmtcp)), ignore = "TORQUE's qsub or dmtcp_launch is not on PATH")]
fn a_dmtcp_job_moves_from_slurm_to_torque_and_restarts_there_on_other_nodes() {
    dmtcp_carries_a_job_to("torque");
}

#[test]
#[cfg_attr(not(all(openpbs, dmtcp)), ignore = "OpenPBS's qsub or dmtcp_launch is not on PATH")]
fn a_dmtcp_job_moves_from_slurm_to_openpbs_and_restarts_there_on_other_nodes() {
    dmtcp_carries_a_job_to("openpbs");
}
