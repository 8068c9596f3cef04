//! Reaching every node where there is only a remote shell. Each node starts a few others, and hands
//! each a share of the rest. Lines of input go to all, and their lines of output come back whole.

use crate::talk;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::{
    ffi::OsString,
    io::{self, BufRead, BufReader, Write},
    process::{Child, Command, Stdio},
    sync::mpsc,
    thread,
};

const FAN_OUT: usize = 16;

/// The first line of a node's input.
#[derive(Serialize, Deserialize)]
pub struct Branch {
    pub shell: Vec<String>,
    pub words: Vec<OsString>,
    /// The other hosts that this one must reach.
    pub hosts: Vec<String>,
}

/// The first hosts are the children. The others are dealt to them in turn, in blocks of `width`.
fn deal<T: Clone>(hosts: &[T], width: usize) -> Vec<(T, Vec<T>)> {
    let (children, rest) = hosts.split_at(width.min(hosts.len()));
    let share = |at| rest.chunks(width).skip(at).step_by(width).flatten().cloned().collect();
    children.iter().enumerate().map(|(at, child)| (child.clone(), share(at))).collect()
}

fn piped(command: &mut Command) -> Result<Child> {
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    child.with_context(|| format!("cannot run {:?}", command.get_program()))
}

/// Ends when any of its nodes does, which closes the others' input.
pub fn run() -> Result<()> {
    crate::node::outlive_signals()?;
    let mut first = String::new();
    io::stdin().read_line(&mut first)?;
    let Branch { shell, words, hosts } = serde_json::from_str(&first)?;
    let me = std::env::current_exe()?;
    let line = shlex::try_join([me.to_str().context("the sidecar's path is not text")?, "tree"])?;
    let (program, options) = shell.split_first().context("the remote shell is empty")?;
    let mut children = vec![piped(Command::new(&words[0]).args(&words[1..]))?];
    for (host, hosts) in deal(&hosts, FAN_OUT) {
        let mut child = piped(Command::new(program).args(options).arg(host).arg(&line))?;
        let branch = Branch { shell: shell.clone(), words: words.clone(), hosts };
        child.stdin.iter_mut().try_for_each(|input| talk::send(input, &branch))?;
        children.push(child);
    }
    let (ended, ends) = mpsc::channel();
    let mut inputs = Vec::new();
    for child in &mut children {
        let (mut input, output) =
            child.stdin.take().zip(child.stdout.take()).context("a child has no pipes")?;
        // A node that is cut off stops reading, and must not hold up the others' leases.
        let (sender, lines) = mpsc::channel::<Vec<u8>>();
        thread::spawn(move || lines.iter().try_for_each(|line| input.write_all(&line)));
        inputs.push(sender);
        let ended = ended.clone();
        thread::spawn(move || {
            let _ =
                lines_of(BufReader::new(output)).try_for_each(|line| io::stdout().write_all(&line));
            ended.send(())
        });
    }
    thread::spawn(move || {
        lines_of(io::stdin().lock())
            .for_each(|line| inputs.iter().for_each(|input| drop(input.send(line.clone()))))
    });
    Ok(ends.recv()?)
}

fn lines_of(input: impl BufRead) -> impl Iterator<Item = Vec<u8>> {
    input.split(b'\n').map_while(Result::ok).map(|line| [&line[..], b"\n"].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The hosts reached, and the depth.
    fn reach(hosts: &[u32], width: usize) -> (Vec<u32>, u32) {
        let shares = deal(hosts, width);
        assert!(shares.len() <= width);
        let sizes = || shares.iter().map(|(_, share)| share.len());
        assert!(sizes().max().unwrap_or(0) - sizes().min().unwrap_or(0) <= width);
        shares.iter().fold((Vec::new(), 0), |(all, depth), (child, share)| {
            let (below, levels) = reach(share, width);
            ([all, vec![*child], below].concat(), depth.max(levels + 1))
        })
    }

    #[test]
    fn every_host_is_reached_once_in_a_balanced_tree() {
        assert_eq!(deal(&[1, 2, 3, 4, 5, 6, 7], 2), [(1, vec![3, 4, 7]), (2, vec![5, 6])]);
        for (count, depth) in [(0, 0), (16, 1), (17, 2), (272, 2), (273, 3), (4368, 3)] {
            let hosts: Vec<u32> = (0..count).collect();
            let (mut reached, levels) = reach(&hosts, FAN_OUT);
            reached.sort_unstable();
            assert_eq!((reached, levels), (hosts, depth));
        }
    }
}
