//! Starting the user's script or command. Their text is only ever a file or an argument.

use crate::RUN_DIR_VARIABLE;
use anyhow::{Context, Result};
use decent_protocol::spool::{LOG_FILE, RunSpec};
use decent_syntax::script::cleaned;
use std::{
    ffi::OsString,
    fs::{self, File},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::Path,
    process::{Command, Stdio},
};

pub const SCRIPT_FILE: &str = "script";
/// Follows the administrator's lines.
const RUN: &str = r#"cd -- "$DECENT_WORK_DIR" || exit
PATH="$DECENT_BIN:$PATH"
exec -- "$@""#;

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

/// A shell that runs the administrator's lines, and then `lines`.
pub fn shell(spec: &RunSpec, lines: &str) -> Command {
    let engine = spec.checkpointing.setup.as_deref().filter(|_| spec.job.saves_memory());
    let setup = format!("{}\n{}", engine.unwrap_or_default(), spec.setup);
    let mut command = Command::new("bash");
    // `module` is defined by a login shell.
    command
        .arg(if setup.trim().is_empty() { "-c" } else { "-lc" })
        .arg(format!("{setup}\n{lines}"))
        .arg("decent");
    command
}

/// The words that start the job.
pub fn program(dir: &Path, spec: &RunSpec) -> Vec<OsString> {
    let job: Vec<OsString> = match &spec.job.script {
        Some(script) if cleaned(script).starts_with("#!") => vec![dir.join(SCRIPT_FILE).into()],
        Some(_) => vec!["bash".into(), dir.join(SCRIPT_FILE).into()],
        None => spec.job.command.iter().map(OsString::from).collect(),
    };
    let words = |words: &[String]| words.iter().map(OsString::from).collect();
    [words(&spec.container), job, words(&spec.job.args)].concat()
}

/// Runs the words that are added to it as the job: in its directory and environment, with its log.
pub fn job(dir: &Path, spec: &RunSpec, resumed: bool) -> Result<Command> {
    let mut command = shell(spec, RUN);
    command
        .envs(spec.env.iter().cloned())
        .envs(spec.job.env.iter().map(|variable| (&variable.name, &variable.value)));
    command.env(RUN_DIR_VARIABLE, dir).env("DECENT_WORK_DIR", &spec.work_dir);
    command.env("DECENT_HEAD_ADDR", crate::host_name());
    if resumed {
        command.env("DECENT_RESUMED", "1");
    } else {
        command.env_remove("DECENT_RESUMED");
    }
    logged(&mut command, dir, &spec.work_dir)?;
    Ok(command)
}

/// Has a command start in a process group of its own, with the job's log for its output.
pub fn logged<'a>(
    command: &'a mut Command,
    dir: &Path,
    work_dir: &Path,
) -> Result<&'a mut Command> {
    let log = log(dir).context("cannot open the job's log")?;
    Ok(command
        .current_dir(work_dir)
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .process_group(0))
}
