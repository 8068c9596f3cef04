//! The variables that a script expects of Slurm or PBS, on whichever of them it runs.

use decent_model::{Batch, Dialect, Digest};
use decent_protocol::spool::RunSpec;
use std::path::Path;

pub type Variables = Vec<(&'static str, String)>;

/// The facts of one attempt that those variables tell.
pub struct Setting<'a> {
    pub spec: &'a RunSpec,
    pub batch: &'a Batch,
    pub hosts: &'a [String],
    pub node_file: &'a Path,
    /// The batch system's own id for the attempt, if there is one.
    pub native_id: Option<String>,
}

impl Setting<'_> {
    /// One that is the same for all of a Job's members and attempts.
    fn lasting_number(&self) -> String {
        let [a, b, c, ..] = *Digest::of(self.spec.id.uid.as_bytes()).bytes();
        (u32::from_le_bytes([a, b, c, 0]) + 1).to_string()
    }

    fn number(&self) -> String {
        let digits = |id: &String| id.chars().take_while(char::is_ascii_digit).collect();
        self.native_id.as_ref().map_or_else(|| std::process::id().to_string(), digits)
    }

    fn own(&self, name: &str) -> String {
        let found = self.spec.env.iter().rfind(|variable| variable.0 == name);
        found.map(|variable| variable.1.clone()).unwrap_or_default()
    }

    fn name(&self) -> String {
        self.batch.name.clone().unwrap_or_else(|| self.own("DECENT_JOB_NAME"))
    }

    fn is_native(&self) -> bool {
        self.spec.system.and_then(|system| system.dialect()) == Some(self.batch.dialect)
    }

    pub fn variables(&self) -> Variables {
        match self.batch.dialect {
            Dialect::Slurm => self.slurm(),
            Dialect::Pbs => self.pbs(),
        }
    }

    fn slurm(&self) -> Variables {
        let (spec, size) = (self.spec, &self.spec.plan.size);
        let mut all = vec![
            ("SLURM_JOB_NAME", self.name()),
            ("SLURM_SUBMIT_DIR", spec.work_dir.display().to_string()),
        ];
        all.extend(spec.array.iter().flat_map(|array| {
            let numbers = [
                ("SLURM_ARRAY_TASK_ID", spec.id.member),
                ("SLURM_ARRAY_TASK_COUNT", array.count),
                ("SLURM_ARRAY_TASK_MIN", array.first),
                ("SLURM_ARRAY_TASK_MAX", array.last),
                ("SLURM_ARRAY_TASK_STEP", array.step),
            ];
            texts(numbers).chain([("SLURM_ARRAY_JOB_ID", self.lasting_number())])
        }));
        if self.is_native() {
            return all;
        }
        let (nodes, list) = (self.hosts.len() as u32, self.hosts.join(","));
        let (per_node, cpus) = (size.tasks.div_ceil(nodes), size.cpus_per_task);
        let repeated =
            |count| if nodes > 1 { format!("{count}(x{nodes})") } else { format!("{count}") };
        all.extend(texts([
            ("SLURM_JOB_NUM_NODES", nodes),
            ("SLURM_NNODES", nodes),
            ("SLURM_NTASKS", size.tasks),
            ("SLURM_NPROCS", size.tasks),
            ("SLURM_NTASKS_PER_NODE", per_node),
            ("SLURM_CPUS_PER_TASK", cpus),
            ("SLURM_CPUS_ON_NODE", per_node * cpus),
            ("SLURM_PROCID", 0),
            ("SLURM_LOCALID", 0),
            ("SLURM_NODEID", 0),
        ]));
        all.extend([
            ("SLURM_JOB_ID", self.number()),
            ("SLURM_JOBID", self.number()),
            ("SLURM_JOB_NODELIST", list.clone()),
            ("SLURM_NODELIST", list),
            ("SLURM_TASKS_PER_NODE", repeated(per_node)),
            ("SLURM_JOB_CPUS_PER_NODE", repeated(per_node * cpus)),
            ("SLURM_CLUSTER_NAME", self.own("DECENT_SUBSYSTEM")),
            ("SLURM_SUBMIT_HOST", self.hosts[0].clone()),
            ("SLURMD_NODENAME", self.hosts[0].clone()),
        ]);
        all.extend((size.memory > 0).then(|| ("SLURM_MEM_PER_NODE", size.memory.to_string())));
        all.extend(
            spec.job.resources.memory_per_cpu.map(|it| ("SLURM_MEM_PER_CPU", it.0.to_string())),
        );
        all.extend((size.gpus > 0).then(|| ("SLURM_GPUS_ON_NODE", size.gpus.to_string())));
        all.extend(hidden_from_mpi("^slurm"));
        all
    }

    fn pbs(&self) -> Variables {
        let (spec, size, nodes) = (self.spec, &self.spec.plan.size, self.hosts.len() as u32);
        let per_node = size.tasks.div_ceil(nodes);
        let mut all = vec![
            ("PBS_JOBNAME", self.name()),
            ("PBS_O_WORKDIR", spec.work_dir.display().to_string()),
            ("PBS_NODEFILE", self.node_file.display().to_string()),
            ("PBS_WALLTIME", spec.plan.piece.run.as_secs().to_string()),
        ];
        all.extend(texts([
            ("PBS_NUM_NODES", nodes),
            ("PBS_NUM_PPN", per_node),
            ("PBS_NP", size.tasks),
            ("NCPUS", per_node * size.cpus_per_task),
        ]));
        if spec.array.is_some() {
            all.extend(texts([
                ("PBS_ARRAY_INDEX", spec.id.member),
                ("PBS_ARRAYID", spec.id.member),
            ]));
            all.push(("PBS_ARRAY_ID", format!("{}[]", self.lasting_number())));
        }
        if !self.is_native() {
            let cluster = self.own("DECENT_SUBSYSTEM");
            all.extend([
                ("PBS_JOBID", format!("{}.{cluster}", self.number())),
                ("PBS_ENVIRONMENT", "PBS_BATCH".into()),
                ("PBS_O_HOST", self.hosts[0].clone()),
                ("PBS_O_HOME", std::env::var("HOME").unwrap_or_default()),
                ("PBS_O_LOGNAME", user()),
                ("PBS_QUEUE", cluster.clone()),
                ("PBS_O_QUEUE", cluster),
                ("PBS_NODENUM", "0".into()),
            ]);
            all.extend(hidden_from_mpi("^tm"));
        }
        all
    }

    /// Fills in a file's name as sbatch does. What it does not know stays as it is.
    pub fn file_name(&self, pattern: &str) -> String {
        let (mut name, mut rest) = (String::new(), pattern);
        while let Some((before, after)) = rest.split_once('%') {
            let code = after.trim_start_matches(|c: char| c.is_ascii_digit());
            let width = after[..after.len() - code.len()].parse().unwrap_or(0).min(10);
            let padded = |number: String| format!("{number:0>width$}");
            let value = match code.chars().next() {
                Some('%') => "%".into(),
                Some('j' | 'J') => padded(self.number()),
                Some('A') if self.spec.array.is_none() => padded(self.number()),
                Some('A') => padded(self.lasting_number()),
                Some('a') => padded(self.spec.id.member.to_string()),
                Some('n' | 't') => padded("0".into()),
                Some('s') => "batch".into(),
                Some('x') => self.name().replace('/', "_"),
                Some('u') => user(),
                Some('N') => self.hosts[0].split('.').next().unwrap_or_default().into(),
                _ => {
                    (name, rest) = (name + before + "%", after);
                    continue;
                }
            };
            (name, rest) = (name + before + &value, &code[1..]);
        }
        name + rest
    }
}

fn texts<const N: usize>(
    numbers: [(&'static str, u32); N],
) -> impl Iterator<Item = (&'static str, String)> {
    numbers.into_iter().map(|(name, number)| (name, number.to_string()))
}

fn user() -> String {
    std::env::var("USER").unwrap_or_default()
}

/// Open MPI would otherwise launch through a batch system that is not there.
fn hidden_from_mpi(component: &str) -> [(&'static str, String); 4] {
    ["OMPI_MCA_ras", "OMPI_MCA_plm", "PRTE_MCA_ras", "PRTE_MCA_plm"]
        .map(|name| (name, component.into()))
}
