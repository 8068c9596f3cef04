//! `decent-agent draft`: a first profile, from what the batch system and the login node report.

use crate::{
    batch::{Backend, Pbs, Slurm},
    layout::Layout,
};
use anyhow::{Result, bail};
use decent_model::{Profile, Software, System};
use std::{path::Path, process::Command};

const KNOWN_SOFTWARE: [(&str, &str); 3] =
    [("gromacs", "gmx_mpi"), ("lammps", "lmp"), ("pytorch", "torchrun")];

fn has(program: &str) -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .any(|dir| dir.join(program).is_file())
}

fn says(program: &str, option: &str, word: &str) -> bool {
    let said = Command::new(program).arg(option).output();
    said.is_ok_and(|said| {
        String::from_utf8_lossy(&[said.stdout, said.stderr].concat()).contains(word)
    })
}

pub async fn print(dir: &Path) -> Result<()> {
    decent_store::disk::private_dir(dir)?;
    // Many Slurm sites have a qsub too, but no pbsdsh.
    let (name, backend): (_, Box<dyn Backend>) = match (has("sbatch"), has("pbsdsh")) {
        (_, true) if says("qstat", "--version", "pbs_version") => {
            ("openpbs", Box::new(Pbs::new(System::OpenPbs)?))
        }
        (_, true) => ("torque", Box::new(Pbs::new(System::Torque)?)),
        (true, _) => ("slurm", Box::new(Slurm::new(&Layout::visit(dir)?)?)),
        _ => bail!("neither Slurm's commands nor PBS's are on the PATH of a login shell"),
    };
    let found = backend.survey(&Profile::default()).await?.partition.map_err(anyhow::Error::msg)?;
    let software = KNOWN_SOFTWARE.iter().filter(|(_, program)| has(program));
    let profile = Profile {
        partition: found.pools.first().map(|pool| pool.name.clone()),
        launcher: (name == "slurm" && says("srun", "--mpi=list", "pmix"))
            .then(|| "srun --mpi=pmix".into()),
        scratch: std::env::var("SCRATCH")
            .ok()
            .filter(|dir| dir.starts_with('/') && Path::new(dir).is_dir()),
        apptainer: has("apptainer").then(Default::default),
        software: software
            .map(|(name, _)| Software {
                name: (*name).into(),
                modules: Vec::new(),
                setup: None,
                launcher: None,
            })
            .collect(),
        ..Profile::default()
    };
    println!(
        "{}",
        serde_json::json!({"backend": name, "nodes": found.nodes.len(), "profile": profile})
    );
    Ok(())
}
