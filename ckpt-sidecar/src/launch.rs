//! Starting the user's script or command. Their text is only ever a file or an argument.

use crate::RUN_DIR_VARIABLE;
use anyhow::{Context, Result};
use decent_protocol::spool::{LOG_FILE, RunSpec};
use std::{
    fs::{self, File},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::Path,
    process::{Child, Command, Stdio},
};

const SCRIPT_FILE: &str = "script";
/// Follows the administrator's lines.
const RUN: &str = r#"cd -- "$DECENT_WORK_DIR" || exit
PATH="$DECENT_BIN:$PATH"
exec -- "$@""#;

/// A script as bash needs it, whichever editor saved it.
fn cleaned(script: &str) -> String {
    let script = script.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    match script.trim_start() {
        marked if marked.starts_with("#!") => marked.to_owned(),
        _ => script,
    }
}

pub fn log(dir: &Path) -> std::io::Result<File> {
    File::options().append(true).create(true).open(dir.join(LOG_FILE))
}

/// Call it before other threads start processes, which could keep the file busy.
pub fn write_script(dir: &Path, spec: &RunSpec) -> Result<()> {
    let Some(script) = &spec.job.script else { return Ok(()) };
    let path = dir.join(SCRIPT_FILE);
    let write = || {
        fs::write(&path, cleaned(script))?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o700))
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub fn start(dir: &Path, spec: &RunSpec, resumed: bool) -> Result<Child> {
    let mut command = Command::new("bash");
    // `module` is defined by a login shell.
    command
        .arg(if spec.setup.is_empty() { "-c" } else { "-lc" })
        .arg(format!("{}\n{RUN}", spec.setup))
        .arg("decent");
    match &spec.job.script {
        Some(script) if cleaned(script).starts_with("#!") => command.arg(dir.join(SCRIPT_FILE)),
        Some(_) => command.arg("bash").arg(dir.join(SCRIPT_FILE)),
        None => command.args(&spec.job.command),
    };
    command
        .envs(spec.env.iter().cloned())
        .envs(spec.job.env.iter().map(|variable| (&variable.name, &variable.value)));
    command.env(RUN_DIR_VARIABLE, dir).env("DECENT_WORK_DIR", &spec.work_dir);
    command.env(
        "DECENT_BIN",
        std::env::current_exe()?.parent().context("the sidecar is in no directory")?,
    );
    command.env("DECENT_HEAD_ADDR", rustix::system::uname().nodename().to_string_lossy().as_ref());
    if resumed {
        command.env("DECENT_RESUMED", "1");
    } else {
        command.env_remove("DECENT_RESUMED");
    }
    let log = log(dir).context("cannot open the job's log")?;
    command
        .current_dir(&spec.work_dir)
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .process_group(0);
    command.spawn().with_context(|| format!("cannot start bash in {}", spec.work_dir.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_saved_on_windows_is_the_same_script() {
        assert_eq!(cleaned("\u{feff}\r\n#!/bin/sh\r\n\r\necho 1\r\n"), "#!/bin/sh\n\necho 1\n");
        assert_eq!(cleaned("\nprintf '\r'\n"), "\nprintf '\r'\n");
    }
}
