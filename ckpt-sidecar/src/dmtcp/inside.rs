//! The first process of a job under DMTCP, and the first steps of each of MANA's ranks.

use super::{
    anchor::Layout,
    requests::{self, Request},
    tools,
};
use crate::step;
use anyhow::{Context, Result};
use decent_store::disk;
use std::{ffi::OsString, process::Command};

/// Names the job's TMPDIR, which lies in its work directory so that it is saved too.
pub const TEMPORARY_VARIABLE: &str = "DECENT_TMPDIR";

/// MANA starts a fresh MPI, and then restores the program's descriptors over any of the same number.
/// So the low ones are kept taken until then, by the file `$0`. The plugin frees those that are left.
const KEEP_LOW_DESCRIPTORS: &str = r#"[[ $PMI_FD =~ ^[0-9]+$ ]] && eval "exec 256<&$PMI_FD $PMI_FD<&-" && PMI_FD=256
for n in {3..255}; do [[ -e /proc/$$/fd/$n ]] || eval "exec $n<\"\$0\""; done
exec "$@""#;

/// DMTCP ends processes with codes of its own, 0 among them, so only this record says that the job
/// has exited.
pub fn keep(words: &[OsString]) -> Result<()> {
    let temporary = std::env::var_os(TEMPORARY_VARIABLE);
    temporary.iter().try_for_each(|dir| disk::private_dir(dir.as_ref()))?;
    let status = step::command(words)?
        .envs(temporary.iter().map(|dir| ("TMPDIR", dir)))
        .status()
        .inspect_err(|error| eprintln!("decent-ckpt: cannot run {:?}: {error}", words[0]));
    // It is no part of the outputs. What cannot be removed does no harm there.
    temporary.iter().for_each(|dir| drop(std::fs::remove_dir_all(dir)));
    requests::file(&Request::Exit(status.map_or(127, crate::exit_code))).map(drop)
}

/// MANA loads the program itself, over a fresh MPI that is never saved.
pub fn mana_rank(words: &[OsString]) -> Result<()> {
    let (anchor, layout) = Layout::find()?;
    // It finds its libraries by cutting just this end off its own path.
    let lower_half = layout.tools.program("../bin/lower-half");
    let mut rank;
    if layout.restarts {
        rank = Command::new("bash");
        rank.args(["-c", KEEP_LOW_DESCRIPTORS]).arg(anchor.join("mana"));
        rank.args(tools::quietly(&anchor, lower_half));
        rank.arg("--restore")
            .args(tools::restart_options(&layout))
            .arg("--restartdir")
            .arg(anchor.images(0));
    } else {
        let (name, arguments) = words.split_first().context("there is no program to run")?;
        let program =
            super::mpi::on_path(name).next().with_context(|| format!("{name:?} is not on PATH"))?;
        rank = Command::new(layout.tools.program("dmtcp_launch"));
        rank.args(tools::launch_options(&anchor, &layout))
            .arg(lower_half)
            .arg(program)
            .args(arguments);
    }
    tools::settle_environment(&mut rank, &anchor, 0);
    // UCX's hooks on memory would call themselves for ever.
    step::become_program(rank.env("MANA_QUIET", "1").env("UCX_MEM_EVENTS", "no"))
}
