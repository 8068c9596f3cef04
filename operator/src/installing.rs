//! `decent-operator install-agent`: from a bare login node to a running agent, over the user's own ssh.

use crate::credentials::Vault;
use anyhow::{Context, Result, ensure};
use clap::Args;
use decent_crds::Subsystem;
use decent_model::{Digest, Name, Profile, Span, SubsystemSpec, Tenant};
use kube::{Api, Client, api::ObjectMeta};
use serde::Deserialize;
use std::{
    io::Write,
    path::PathBuf,
    process::{Command, Stdio},
    time::Duration,
};

const DIR: &str = "$HOME/.decentsched";
/// The mark before the answer, which login scripts may have printed their own lines ahead of.
const MARK: &str = "decentsched:";

#[derive(Args)]
pub struct Options {
    /// The login node, as ssh knows it: [USER@]HOST.
    destination: String,
    /// The Subsystem that the agent serves. If there is none of this name, one is drafted.
    #[arg(long)]
    subsystem: Name,
    /// The operator's HOST:PORT, as the login node reaches it, or with --tunnel as this machine does.
    #[arg(long)]
    address: String,
    /// Carry the agent's connection over ssh, until this command is stopped. Run it again to carry on.
    #[arg(long)]
    tunnel: bool,
    /// The agent's name, as the Subsystem's tenants give it.
    #[arg(long, default_value = "default")]
    agent: Name,
    /// The namespaces that may use a drafted Subsystem [default: the context's]
    #[arg(long, value_name = "NAMESPACE", value_delimiter = ',')]
    tenant: Vec<String>,
    /// The agent's binary [default: decent-agent beside this program]
    #[arg(long)]
    program: Option<PathBuf>,
    /// An option for ssh, such as Port=2222.
    #[arg(short = 'o', value_name = "OPTION")]
    ssh_option: Vec<String>,
    /// More options for `decent-agent run`.
    #[arg(last = true)]
    options: Vec<String>,
}

#[derive(Deserialize)]
struct Draft {
    backend: String,
    nodes: u32,
    profile: Profile,
}

/// All calls share one connection, so that a password or a second factor is asked for once.
struct Ssh<'a>(&'a Options, tempfile::TempDir);

impl Ssh<'_> {
    fn command(&self, more: &[&str]) -> Command {
        let (mut ssh, shared) =
            (Command::new("ssh"), format!("ControlPath={}/ssh", self.1.path().display()));
        let ours = [
            &*shared,
            "ControlMaster=auto",
            "ControlPersist=30",
            "ServerAliveInterval=15",
            "ExitOnForwardFailure=yes",
        ];
        let options = self.0.ssh_option.iter().map(String::as_str).chain(ours);
        ssh.args(more)
            .args(options.flat_map(|option| ["-o", option]))
            .arg("--")
            .arg(&self.0.destination);
        ssh
    }

    /// In a login shell, which is what finds the batch system. Returns what the line printed.
    fn run(&self, line: &str, input: &[u8]) -> Result<String> {
        let line = shlex::try_join(["bash", "-lc", &format!("umask 077; echo {MARK}; {line}")])?;
        let mut ssh = self
            .command(&[])
            .arg(line)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot run ssh")?;
        let sent = ssh.stdin.take().map(|mut stdin| stdin.write_all(input));
        let done = ssh.wait_with_output()?;
        ensure!(
            done.status.success() && sent.is_some_and(|sent| sent.is_ok()),
            "a step on {} failed",
            self.0.destination
        );
        Ok(String::from_utf8_lossy(&done.stdout)
            .split_once(MARK)
            .unwrap_or_default()
            .1
            .trim()
            .into())
    }
}

impl Drop for Ssh<'_> {
    fn drop(&mut self) {
        let _ = self.command(&["-O", "exit"]).output();
    }
}

pub async fn install(client: Client, vault: &Vault, options: Options) -> Result<()> {
    let Options { subsystem, agent, address, .. } = &options;
    let (site, namespace) =
        (vault.identity().await?.authority.trust.site, client.default_namespace().to_owned());
    let program = options
        .program
        .clone()
        .map_or_else(|| std::env::current_exe().map(|me| me.with_file_name("decent-agent")), Ok)?;
    let bytes = std::fs::read(&program)
        .with_context(|| format!("cannot read {}; give --program", program.display()))?;
    let (ssh, there) = (Ssh(&options, tempfile::tempdir()?), format!("{DIR}/decent-agent"));
    ssh.run(&format!(r#"mkdir -p "{DIR}" && cat >"{there}.new" && chmod u+x "{there}.new" && mv "{there}.new" "{there}""#), &bytes)?;
    let Draft { backend, nodes, profile } =
        serde_json::from_str(&ssh.run(&format!(r#""{there}" draft"#), b"")?)?;
    println!(
        "{} runs {backend}, with {nodes} nodes in its default partition.",
        options.destination
    );

    let subsystems = Api::<Subsystem>::all(client);
    if subsystems.get_opt(subsystem).await?.is_none() {
        let namespaces =
            if options.tenant.is_empty() { vec![namespace] } else { options.tenant.clone() };
        let spec = SubsystemSpec {
            profile,
            tenants: vec![Tenant { site: site.clone(), namespaces, agent: Some(agent.clone()) }],
            ..Default::default()
        };
        let metadata = ObjectMeta { name: Some(subsystem.to_string()), ..ObjectMeta::default() };
        subsystems.create(&Default::default(), &Subsystem { metadata, spec, status: None }).await?;
        println!(
            "Drafted the Subsystem {subsystem}. Add its account and modules with `kubectl edit subsystem {subsystem}`."
        );
    }

    // The same each time, below the ports that are handed out, and unlikely to be another user's.
    let [low, high, ..] = *Digest::of(format!("{site}/{subsystem}/{agent}").as_bytes()).bytes();
    let near = format!("127.0.0.1:{}", 20_000 + u16::from_le_bytes([low, high]) % 12_000);
    let forward = format!("{near}:{address}");
    if options.tunnel {
        ensure!(
            ssh.command(&["-O", "forward", "-R", &forward]).status()?.success(),
            "the login node refuses a tunnel at {near}"
        );
    }
    let id = (subsystem.clone(), agent.clone());
    let token = vault
        .invite(id, if options.tunnel { near } else { address.clone() }, Span::secs(600))
        .await?
        .encode()?;
    let more = shlex::try_join(
        ["--backend", &backend].into_iter().chain(options.options.iter().map(String::as_str)),
    )?;
    // Its jobs outlive an agent that is already there.
    let stop = format!(
        r#"for pid in $(pgrep -u "$UID" -f "^$(readlink -f "{there}") run"); do kill $pid; while kill -0 $pid 2>/dev/null; do sleep 0.1; done; done"#
    );
    let keep = format!(
        r#""{there}" autostart cron -- {more} || echo "It will not be started again after a reboot.""#
    );
    let start = format!(r#"setsid -f sh "{DIR}/start.sh" </dev/null >/dev/null 2>&1"#);
    println!(
        "{}",
        ssh.run(
            &format!(r#"{stop}; "{there}" enrol && {{ {keep}; {start}; }}"#),
            token.as_bytes()
        )?
    );
    drop(ssh);

    if !options.tunnel {
        return Ok(());
    }
    loop {
        println!(
            "The tunnel is open while this runs. Jobs go on without it, and report when it is back."
        );
        let ssh = Ssh(&options, tempfile::tempdir()?);
        ssh.command(&["-N", "-S", "none", "-R", &forward]).status().context("cannot run ssh")?;
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
}
