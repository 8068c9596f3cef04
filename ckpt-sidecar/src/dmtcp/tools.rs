//! Finding DMTCP on a cluster, and the command lines of its programs.

use super::{
    FAILURE_CODE, GROUP_VARIABLE,
    anchor::{Anchor, Layout},
};
use crate::{RUN_DIR_VARIABLE, attempt::Failure, launch};
use anyhow::{Context, Result};
use decent_model::{Ending, Mpi};
use decent_protocol::spool::RunSpec;
use serde::{Deserialize, Serialize};
use std::{
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

pub const PLUGIN: &str = "libdecent_dmtcp.so";
/// DMTCP's own messages, in the attempt's directory.
pub const DMTCP_LOG: &str = "dmtcp.log";
const OLDEST: [u32; 2] = [4, 2];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tools {
    /// Holds `bin` and `lib`.
    pub root: PathBuf,
    pub version: String,
    /// As the administrator's lines leave them.
    path: String,
    library_path: String,
}

impl Tools {
    /// MANA brings a DMTCP of its own.
    pub fn find(spec: &RunSpec) -> Result<Self> {
        let mana = spec.job.checkpoint.as_ref().is_some_and(|policy| policy.mpi == Some(Mpi::Mana));
        let program = if mana { "mana_launch" } else { "dmtcp_launch" };
        let unfit = |why| Failure(Ending::Unfit, why);
        let ask = r#"printf '\0%s' "$(command -v "$1")" "$PATH" "${LD_LIBRARY_PATH-}""#;
        let said = launch::shell(spec, ask)
            .arg(program)
            .stdin(Stdio::null())
            .stderr(Stdio::inherit())
            .output()?;
        let said = String::from_utf8_lossy(&said.stdout);
        let mut said = said.split('\0').skip(1).map(str::to_owned);
        let [found, path, library_path] = [(); 3].map(|()| said.next().unwrap_or_default());
        let root = Path::new(&found)
            .canonicalize()
            .ok()
            .and_then(|found| Some(found.parent()?.parent()?.to_owned()));
        let root = root.ok_or_else(|| unfit(format!("{program} is not on PATH")))?;
        let mut tools = Self { root, version: String::new(), path, library_path };
        let banner = tools
            .command(tools.program("dmtcp_launch"))
            .arg("--version")
            .output()
            .context("cannot run dmtcp_launch")?;
        let banner = String::from_utf8_lossy(&banner.stdout);
        tools.version = banner
            .lines()
            .next()
            .and_then(|line| line.split(' ').next_back())
            .unwrap_or_default()
            .into();
        if !is_recent(&tools.version) {
            return Err(unfit(format!(
                "DMTCP is at version {:?}, and 4.2 or later is needed",
                tools.version
            ))
            .into());
        }
        Ok(tools)
    }

    pub fn program(&self, name: &str) -> PathBuf {
        self.root.join("bin").join(name)
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env("PATH", &self.path).stdin(Stdio::null());
        command.envs(
            Some(("LD_LIBRARY_PATH", &self.library_path)).filter(|_| !self.library_path.is_empty()),
        );
        command
    }
}

fn is_recent(version: &str) -> bool {
    let numbers =
        version.split(|c: char| !c.is_ascii_digit()).map_while(|part| part.parse::<u32>().ok());
    numbers.ge(OLDEST)
}

/// What every process under DMTCP needs. A user's own settings for DMTCP could only do harm.
pub fn settle_environment(command: &mut Command, anchor: &Anchor, group: usize) {
    let given = command.get_envs().map(|(name, _)| name.to_owned());
    let names: Vec<OsString> = given.chain(std::env::vars_os().map(|(name, _)| name)).collect();
    for name in names.iter().filter(|name| name.as_encoded_bytes().starts_with(b"DMTCP_")) {
        command.env_remove(name);
    }
    command.env(RUN_DIR_VARIABLE, anchor.run()).env(GROUP_VARIABLE, group.to_string());
    command.env("DMTCP_FAIL_RC", FAILURE_CODE.to_string()).env("DMTCP_QUIET", "2");
    // It would leave a file for each process.
    command.env("DMTCP_LOG_FILE", "/dev/null");
    command
        .env("DMTCP_TMPDIR", anchor.group(group))
        .env("DMTCP_CHECKPOINT_DIR", anchor.images(group));
}

fn joining(layout: &Layout) -> [OsString; 5] {
    ["--join-coordinator", "--coord-host", "127.0.0.1", "--coord-port", &layout.port.to_string()]
        .map(OsString::from)
}

/// The options of `dmtcp_launch`.
pub fn launch_options(anchor: &Anchor, layout: &Layout) -> Vec<OsString> {
    let (mut options, mut plugins) = (joining(layout).to_vec(), OsString::new());
    if layout.mpi == Some(Mpi::Mana) {
        options.extend(["--kernel-loader".into(), "--disable-dl-plugin".into()]);
        plugins = layout.tools.root.join("lib/dmtcp/libmana.so:").into();
    }
    plugins.push(anchor.join(PLUGIN));
    options.extend(["--no-gzip".into(), "--with-plugin".into(), plugins]);
    options
}

/// The options of a restart. The job's files may have another owner on another cluster.
pub fn restart_options(layout: &Layout) -> Vec<OsString> {
    joining(layout).into_iter().chain(["--no-strict-checking".into()]).collect()
}

/// The words that run a program with DMTCP's messages going to their own file, on the descriptor that
/// it keeps for them. At a first launch it closes that, and the plugin does the same.
pub fn quietly(anchor: &Anchor, program: PathBuf) -> Vec<OsString> {
    vec![
        "bash".into(),
        "-c".into(),
        r#"exec "$@" 828>>"$0""#.into(),
        anchor.run().join(DMTCP_LOG).into(),
        program.into(),
    ]
}

/// The words that restart a group, or `None` if it has no processes.
pub fn restart(anchor: &Anchor, layout: &Layout, group: usize) -> Result<Option<Vec<OsString>>> {
    let files = decent_store::disk::list(&anchor.images(group))?.into_iter().map(|(_, path)| path);
    let images: Vec<OsString> =
        files.filter(|path| decent_store::image::is_image(path)).map(Into::into).collect();
    Ok((!images.is_empty()).then(|| {
        [quietly(anchor, layout.tools.program("dmtcp_restart")), restart_options(layout), images]
            .concat()
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_from_4_2_on_are_taken() {
        let versions = ["4.2.0", "5.0", "4.10-rc1", "4.1.1", "3.2.0", ""];
        assert_eq!(versions.map(is_recent), [true, true, true, false, false, false]);
    }
}
