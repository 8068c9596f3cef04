//! Starting the agent again after its login node reboots, with no help from an administrator.

use crate::layout::Layout;
use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use decent_model::Digest;
use decent_store::disk::{self, Outlives};
use std::{
    io::Write,
    path::Path,
    process::{Command, Stdio},
};

/// What an agent needs of the shell that it was set up in.
const KEPT: [&str; 12] = [
    "PATH",
    "LD_LIBRARY_PATH",
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "PBS_CONF_FILE",
    "PBS_DEFAULT",
    "PBS_SERVER",
    "HTTPS_PROXY",
    "https_proxy",
    "NO_PROXY",
    "no_proxy",
    "LANG",
];

#[derive(Clone, Copy, ValueEnum)]
pub enum By {
    /// A unit of your own systemd.
    Systemd,
    /// Two lines in your crontab.
    Cron,
}

fn run(program: &str, words: &[&str], input: &str) -> Result<()> {
    let child = Command::new(program).args(words).stdin(Stdio::piped()).spawn();
    let mut child = child.with_context(|| format!("cannot run {program}"))?;
    child.stdin.take().iter_mut().try_for_each(|stdin| stdin.write_all(input.as_bytes()))?;
    ensure!(child.wait()?.success(), "`{program} {}` failed", words.join(" "));
    Ok(())
}

fn text(path: &Path) -> Result<&str> {
    let text = path.to_str().filter(|text| !text.contains(['\n', '%', '$', '\\', '"', '\'']));
    text.with_context(|| format!("neither cron nor systemd can take the path {path:?}"))
}

/// `options` are those of `decent-agent run`.
fn script(layout: &Layout, options: &[String]) -> Result<String> {
    let (me, here, log) =
        (std::env::current_exe()?, std::env::current_dir()?, layout.file("agent.log"));
    let mut lines = vec!["#!/bin/sh".to_owned()];
    for (name, value) in KEPT.iter().filter_map(|name| Some((name, std::env::var(name).ok()?))) {
        lines.push(format!("export {name}={}", shlex::try_quote(&value)?));
    }
    let words = [text(&me)?, "run", "--unless-running", "--dir", text(layout.root())?];
    let words = shlex::try_join(words.into_iter().chain(options.iter().map(String::as_str)))?;
    lines.push(format!("cd {} || cd", shlex::try_quote(text(&here)?)?));
    lines.push(format!("exec {words} >>{} 2>&1\n", shlex::try_quote(text(&log)?)?));
    Ok(lines.join("\n"))
}

/// With no options, it is undone.
pub fn arrange(layout: &Layout, by: By, options: Option<&[String]>) -> Result<()> {
    let path = layout.file("start.sh");
    let start = format!("/bin/sh \"{}\"", text(&path)?);
    if let Some(options) = options {
        disk::write(&path, script(layout, options)?.as_bytes(), Outlives::PowerCut)?;
    }
    match by {
        By::Cron => {
            let old = Command::new("crontab").arg("-l").output().context("cannot run crontab")?;
            let complaint = String::from_utf8_lossy(&old.stderr);
            ensure!(
                old.status.success() || complaint.contains("no crontab"),
                "{}",
                complaint.trim()
            );
            let old = String::from_utf8(old.stdout).context("your crontab is not UTF-8 text")?;
            let others =
                old.lines().filter(|line| !line.ends_with(&start)).map(|line| format!("{line}\n"));
            let ours = options.map(|_| format!("@reboot {start}\n*/5 * * * * {start}\n"));
            run("crontab", &["-"], &others.chain(ours).collect::<String>())?;
        }
        By::Systemd => {
            let name = format!("decent-agent-{:.8}.service", Digest::of(start.as_bytes()));
            let config = std::env::var_os("XDG_CONFIG_HOME").map(Into::into);
            let config = config.or_else(|| Some(std::env::home_dir()?.join(".config")));
            let dir = config.context("there is no home directory")?.join("systemd/user");
            if options.is_none() {
                run("systemctl", &["--user", "disable", "--now", &name], "")?;
                return Ok(disk::remove_file(&dir.join(name))?);
            }
            // The local back end's jobs outlive the agent.
            let unit = format!(
                "[Unit]\nDescription=DecentSched agent\n\n[Service]\nExecStart={start}\nRestart=always\nRestartSec=30\n\
                 KillMode=process\n\n[Install]\nWantedBy=default.target\n"
            );
            disk::private_dir(&dir)?;
            disk::write(&dir.join(&name), unit.as_bytes(), Outlives::PowerCut)?;
            // Without this, a user's units run only while that user is logged in.
            let lingers = run("loginctl", &["enable-linger"], "");
            lingers
                .and_then(|()| run("systemctl", &["--user", "enable", "--now", &name], ""))
                .context("try cron instead")?;
        }
    }
    if options.is_some() {
        println!(
            "The agent will be kept running. It writes to {}.",
            layout.file("agent.log").display()
        );
    }
    Ok(())
}
