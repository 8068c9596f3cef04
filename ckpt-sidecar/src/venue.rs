//! Making an allocation look the same to a job on every batch system: its node file, its variables,
//! and a working `srun` and `mpirun`.

use crate::{
    allocation::{self, NODE_FILE},
    commit::run_dir,
    dialect::{Setting, Variables},
    dmtcp::mpi::Flavour,
    pbsdsh,
    remote::Order,
    step::{self, Venue},
};
use anyhow::{Context, Result, anyhow};
use decent_model::{Mpi, Scope, System};
use decent_protocol::spool::RunSpec;
use decent_store::{At, disk};
use decent_syntax::srun::Step;
use std::{
    ffi::OsString,
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

/// The sidecar acts as these when it is run by their names.
pub const SRUN: &str = "srun";
pub const RSH: &str = "decent-rsh";
/// The words that run a program in the job's container, as JSON.
const CONTAINER_VARIABLE: &str = "DECENT_CONTAINER";
/// The cluster's remote shell, as JSON, unless that is `pbsdsh`.
const SHELL_VARIABLE: &str = "DECENT_REMOTE_SHELL";

/// Adds to the spec all that only the allocation can tell, and returns its hosts.
pub fn settle(dir: &Path, spec: &mut RunSpec) -> Result<Vec<String>> {
    let (hosts, node_file, me) =
        (allocation::hosts(dir, spec)?, dir.join(NODE_FILE), std::env::current_exe()?);
    fs::write(&node_file, allocation::listing(spec.plan.size.tasks, &hosts)).at(&node_file)?;
    let text = |path: &Path| path.display().to_string();
    let mut bin = me.parent().context("the sidecar is in no directory")?.to_owned();
    let mut variables = vec![("DECENT_NODEFILE", text(&node_file))];
    if let Some(batch) = &spec.job.batch {
        let native = if spec.system == Some(System::Slurm) { "SLURM_JOB_ID" } else { "PBS_JOBID" };
        let native_id = std::env::var(native).ok().filter(|_| spec.system != Some(System::Local));
        let setting = Setting { spec, batch, hosts: &hosts, node_file: &node_file, native_id };
        variables.extend(setting.variables());
        let [output, error] =
            [&batch.output, &batch.error].map(|it| Some(setting.file_name(it.as_ref()?)));
        spec.job
            .batch
            .iter_mut()
            .for_each(|it| (it.output, it.error) = (output.clone(), error.clone()));
    }
    if spec.system.is_some_and(|system| system != System::Slurm) {
        bin = dir.join("bin");
        disk::private_dir(&bin)?;
        for name in ["decent-ckpt", SRUN, RSH] {
            std::os::unix::fs::symlink(&me, bin.join(name)).at(&bin)?;
        }
        // A login shell sets PATH afresh, but keeps its functions.
        variables.push(("BASH_FUNC_srun%%", r#"() { "$DECENT_BIN/srun" "$@"; }"#.into()));
        variables.extend(
            spec.shell
                .as_ref()
                .map(serde_json::to_string)
                .transpose()?
                .map(|it| (SHELL_VARIABLE, it)),
        );
        if !spec.job.saves_memory()
            || spec.job.checkpoint.iter().any(|it| it.mpi == Some(Mpi::Mana))
        {
            variables.extend(for_mpirun(text(&node_file), text(&bin.join(RSH))));
        }
    }
    variables.push(("DECENT_BIN", text(&bin)));
    if let Some(container) = &spec.job.container {
        for shared in [dir, &spec.work_dir, me.parent().unwrap_or(&me)] {
            spec.container.extend(["--bind".into(), text(shared)]);
        }
        let is_uri = container.image.contains("://");
        spec.container.push(if is_uri {
            container.image.clone()
        } else {
            text(&spec.work_dir.join(&container.image))
        });
        variables.push(("APPTAINERENV_APPEND_PATH", text(&bin)));
        if container.scope == Some(Scope::Tasks) {
            variables.push((
                CONTAINER_VARIABLE,
                serde_json::to_string(&std::mem::take(&mut spec.container))?,
            ));
            let launcher = spec.env.iter_mut().filter(|variable| variable.0 == "DECENT_MPIRUN");
            launcher.for_each(|variable| variable.1 += " decent-ckpt contain --");
        }
    }
    spec.env.extend(variables.into_iter().map(|(name, value)| (name.into(), value)));
    Ok(hosts)
}

/// An MPI that was built for PBS passes these over. Any other would look for ssh.
fn for_mpirun(node_file: String, shell: String) -> Variables {
    let files =
        ["OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile", "HYDRA_HOST_FILE"];
    let shells = [
        "OMPI_MCA_plm_rsh_agent",
        "PRTE_MCA_plm_ssh_agent",
        "HYDRA_LAUNCHER_EXEC",
        "I_MPI_HYDRA_BOOTSTRAP_EXEC",
    ];
    let choices =
        [("HYDRA_RMK", "user"), ("HYDRA_LAUNCHER", "rsh"), ("I_MPI_HYDRA_BOOTSTRAP", "rsh")];
    let all =
        files.map(|name| (name, &*node_file)).into_iter().chain(shells.map(|name| (name, &*shell)));
    all.chain(choices).map(|(name, value)| (name, value.into())).collect()
}

/// `decent-ckpt contain`.
pub fn contain(program: &[OsString]) -> Result<()> {
    let words: Vec<String> = serde_json::from_str(&std::env::var(CONTAINER_VARIABLE)?)?;
    let (command, options) = words.split_first().context("the job has no container")?;
    Err(Command::new(command).args(options).args(program).exec())
        .with_context(|| format!("cannot run {command}"))
}

/// An allocation of a batch system that has no srun.
struct Plain(PathBuf);

impl Venue for Plain {
    fn node_file(&self) -> PathBuf {
        self.0.join(NODE_FILE)
    }

    fn sidecar(&self) -> PathBuf {
        self.0.join("bin/decent-ckpt")
    }

    fn host<'a>(&'a self, name: &'a str) -> Result<&'a str> {
        Ok(name)
    }

    fn mpirun(&self, flavour: Option<Flavour>, hosts: &[(&str, u32)]) -> Result<Command> {
        let mut command =
            Command::new(flavour.and_then(Flavour::launcher).unwrap_or("mpirun".into()));
        match flavour {
            // Steps that share a node would all be bound to its first cores.
            Some(flavour) => command.args(flavour.placing(hosts)).args(["--bind-to", "none"]),
            None => command.arg("-n").arg(hosts.iter().map(|host| host.1).sum::<u32>().to_string()),
        };
        Ok(command)
    }

    fn run(&self, host: &str, order: &Order, input: Option<Stdio>) -> Result<i32> {
        if allocation::is_same_host(host, &crate::host_name()) {
            return order.run_here(input);
        }
        let shell = std::env::var(SHELL_VARIABLE).ok().map(|json| serde_json::from_str(&json));
        pbsdsh::run(&self.0, shell.transpose()?, host, order, input)
    }
}

pub fn srun(words: &[String]) -> Result<i32> {
    let step = Step::read(words)
        .map_err(|option| anyhow!("srun's option {option} works only on Slurm"))?;
    step::run(&Plain(run_dir()?), None, step)
}

/// `ssh`, as far as MPI's launchers and the sidecar's own tree need it.
pub fn shell(dir: Option<PathBuf>, words: &[String]) -> Result<i32> {
    let (host, order, _) = step::shell_order(words)?;
    Plain(dir.map_or_else(run_dir, Ok)?).run(host, &order, Some(Stdio::inherit()))
}
