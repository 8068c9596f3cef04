//! The sidecar's end of its nodes' supervisors: passing its lease on, and giving them orders.

use crate::{
    lock, now,
    spool::Spool,
    supervisor::Event,
    talk::{self, Action, Down, NodeId, Up},
};
use anyhow::{Context, Result};
use decent_protocol::spool::RunSpec;
use std::{
    collections::{HashMap, HashSet},
    ffi::OsString,
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex, mpsc},
    thread,
    time::{Duration, Instant},
};

/// How long a node may take over an order, beyond its own patience with the job's processes.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);

enum Outgoing {
    Asked(NodeId, u64),
    Order(u64, Action),
    /// The sidecar may have a lease now, for nodes that have been kept waiting.
    Leased,
    Close,
}

pub struct Crew {
    launcher: Child,
    nodes: u32,
    out: mpsc::Sender<Outgoing>,
    replies: mpsc::Receiver<(NodeId, u64, u32)>,
    present: Arc<Mutex<HashSet<NodeId>>>,
    orders: u64,
    /// Nodes that have missed an order. They are not waited for again.
    missing: u32,
}

impl Crew {
    pub fn start(
        dir: &Path,
        spec: &RunSpec,
        spool: Spool,
        events: mpsc::Sender<Event>,
    ) -> Result<Self> {
        let mut words: Vec<OsString> = spec.on_each_node.iter().map(OsString::from).collect();
        words.extend([
            std::env::current_exe()?.into(),
            "node".into(),
            dir.into(),
            spec.heartbeat.as_millis().to_string().into(),
        ]);
        let mut launcher = Command::new(&words[0])
            .args(&words[1..])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()
            .with_context(|| {
                format!("cannot run {:?} to start the nodes' supervisors", words[0])
            })?;
        let (mut input, output) = launcher
            .stdin
            .take()
            .zip(launcher.stdout.take())
            .context("the launcher has no pipes")?;

        let (out, outgoing) = mpsc::channel();
        let (replied, replies) = mpsc::channel();
        let present = Arc::new(Mutex::new(HashSet::new()));
        let (asked, seen) = (out.clone(), present.clone());
        thread::spawn(move || {
            for message in talk::receive(output) {
                match message {
                    Up::Ask { node, request } => {
                        let _ = asked.send(Outgoing::Asked(node, request));
                        if lock(&seen).insert(node) {
                            let _ = events.send(Event::News);
                        }
                    }
                    Up::Did { node, number, count } => drop(replied.send((node, number, count))),
                }
            }
            let _ = events.send(Event::CrewLost);
        });
        thread::spawn(move || -> std::io::Result<()> {
            let mut waiting = HashMap::new();
            while let Ok(first) = outgoing.recv() {
                let mut orders = Vec::new();
                for message in [first].into_iter().chain(outgoing.try_iter()) {
                    match message {
                        Outgoing::Asked(node, request) => drop(waiting.insert(node, request)),
                        Outgoing::Order(number, action) => orders.push(Down::Do(number, action)),
                        Outgoing::Leased => {}
                        Outgoing::Close => return Ok(()),
                    }
                }
                if !waiting.is_empty()
                    && let Some(grant) = spool.holding().left(now())
                {
                    talk::send(&mut input, &Down::Lease(waiting.drain().collect(), grant))?;
                }
                orders.iter().try_for_each(|order| talk::send(&mut input, order))?;
            }
            Ok(())
        });
        let nodes = if spec.on_each_node.is_empty() { 1 } else { spec.plan.size.nodes };
        Ok(Self { launcher, nodes, out, replies, present, orders: 0, missing: 0 })
    }

    pub fn is_present(&self) -> bool {
        lock(&self.present).len() >= self.nodes as usize
    }

    pub fn pass_lease_on(&self) {
        let _ = self.out.send(Outgoing::Leased);
    }

    pub fn missing(&self) -> u32 {
        self.missing
    }

    /// The sum of the nodes' counts, or `None` if any node is missing.
    pub fn order(&mut self, action: Action) -> Option<u32> {
        self.orders += 1;
        let _ = self.out.send(Outgoing::Order(self.orders, action));
        let deadline = Instant::now() + ANSWER_TIMEOUT;
        let mut counts = HashMap::new();
        while counts.len() < (self.nodes - self.missing) as usize {
            match self.replies.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok((node, number, count)) if number == self.orders => {
                    counts.insert(node, count);
                }
                Ok(_) => {}
                Err(_) => break,
            }
        }
        self.missing = self.nodes - counts.len() as u32;
        (self.missing == 0).then(|| counts.values().sum())
    }

    /// Lets the supervisors go. Each kills what is left on its node as it does.
    pub fn dismiss(mut self) {
        let _ = self.out.send(Outgoing::Close);
        // The replies end when the launcher closes its output.
        while self.missing == 0 && self.replies.recv_timeout(ANSWER_TIMEOUT).is_ok() {}
        let _ = self.launcher.kill();
        let _ = self.launcher.wait();
    }
}
