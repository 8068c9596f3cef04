//! The sidecar's end of its nodes' supervisors: passing its lease on, and giving them orders.

use crate::{
    attempt::Failure,
    dmtcp::{anchor::Anchor, host::Chore},
    lock, now,
    spool::Spool,
    supervisor::Event,
    talk::{self, Action, Down, NodeId, Up},
    tree::Branch,
};
use anyhow::{Context, Result, anyhow};
use decent_protocol::spool::RunSpec;
use serde::de::DeserializeOwned;
use std::{
    collections::HashMap,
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
    Order(Down),
    /// The sidecar may have a lease now, for nodes that have been kept waiting.
    Leased,
    Close,
}

/// For each chore that is awaited, what each node has said so far, and whether that is all.
type Answers = HashMap<u64, HashMap<NodeId, (String, bool)>>;

/// Stands for the answers to a chore.
pub struct Ticket(u64);

pub struct Crew {
    launcher: Child,
    nodes: u32,
    out: mpsc::Sender<Outgoing>,
    replies: mpsc::Receiver<(NodeId, u64, u32)>,
    /// When each node last asked for a lease.
    present: Arc<Mutex<HashMap<NodeId, Instant>>>,
    /// How long a node may be silent, where the launcher would never say that it is dead.
    patience: Option<Duration>,
    answers: Arc<Mutex<Answers>>,
    orders: u64,
    /// Nodes that have missed an order. They are not waited for again.
    missing: u32,
}

impl Crew {
    pub fn start(
        (dir, spec, hosts): (&Path, &RunSpec, &[String]),
        anchor: Option<&Anchor>,
        spool: Spool,
        events: mpsc::Sender<Event>,
    ) -> Result<Self> {
        let me = std::env::current_exe()?;
        let heartbeat = spec.heartbeat.as_millis().to_string();
        let mut node: Vec<OsString> =
            vec![me.clone().into(), "node".into(), dir.into(), heartbeat.into()];
        node.extend(anchor.map(|anchor| anchor.name().to_string().into()));
        let through_pbs =
            || [&*me, "reach".as_ref(), dir].map(|word| word.display().to_string()).into();
        let shell = spec.shell.clone().or_else(|| spec.on_each_node.is_empty().then(through_pbs));
        let trunk = shell.filter(|_| hosts.len() > 1).map(|shell| Branch {
            shell,
            words: node.clone(),
            hosts: hosts[1..].into(),
        });
        let words = match trunk {
            Some(_) => vec![me.into(), "tree".into()],
            None => spec.on_each_node.iter().map(OsString::from).chain(node).collect(),
        };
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

        trunk.iter().try_for_each(|trunk| talk::send(&mut input, trunk))?;

        let (out, outgoing) = mpsc::channel();
        let (replied, replies) = mpsc::channel();
        let present = Arc::new(Mutex::new(HashMap::new()));
        let answers = Arc::new(Mutex::new(Answers::new()));
        let (asked, seen, heard) = (out.clone(), present.clone(), answers.clone());
        thread::spawn(move || {
            for message in talk::receive(output) {
                match message {
                    Up::Ask { node, request } => {
                        let _ = asked.send(Outgoing::Asked(node, request));
                        if lock(&seen).insert(node, Instant::now()).is_none() {
                            let _ = events.send(Event::News);
                        }
                    }
                    Up::Did { node, number, count } => drop(replied.send((node, number, count))),
                    Up::Piece { node, number, text } => {
                        if let Some(nodes) = lock(&heard).get_mut(&number) {
                            let answer = nodes.entry(node).or_default();
                            answer.0 += &text;
                            answer.1 = text.is_empty();
                        }
                        if text.is_empty() {
                            let _ = events.send(Event::News);
                        }
                    }
                    Up::Warned => drop(events.send(Event::Warned)),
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
                        Outgoing::Order(order) => orders.push(order),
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
        let (nodes, patience) = (hosts.len() as u32, trunk.map(|_| 3 * spec.heartbeat));
        Ok(Self {
            launcher,
            nodes,
            patience,
            out,
            replies,
            present,
            answers,
            orders: 0,
            missing: 0,
        })
    }

    pub fn is_present(&self) -> bool {
        lock(&self.present).len() >= self.nodes as usize
    }

    pub fn has_silent_node(&self) -> bool {
        let is_silent =
            |patience| lock(&self.present).values().any(|asked| asked.elapsed() > patience);
        self.missing == 0 && self.is_present() && self.patience.is_some_and(is_silent)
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
        let _ = self.out.send(Outgoing::Order(Down::Do(self.orders, action)));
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

    /// Gives every node a chore whose answers do not matter.
    pub fn tell(&mut self, chore: Chore) {
        self.orders += 1;
        let _ = self.out.send(Outgoing::Order(Down::Chore(self.orders, chore)));
    }

    pub fn assign(&mut self, chore: Chore) -> Ticket {
        lock(&self.answers).insert(self.orders + 1, HashMap::new());
        self.tell(chore);
        Ticket(self.orders)
    }

    pub fn is_done(&self, ticket: &Ticket) -> bool {
        let done = |nodes: &HashMap<_, (_, bool)>| nodes.values().filter(|answer| answer.1).count();
        lock(&self.answers).get(&ticket.0).is_some_and(|nodes| done(nodes) >= self.nodes as usize)
    }

    /// Every node's answer, or the first failure.
    pub fn answers<T: DeserializeOwned>(&self, ticket: Ticket) -> Result<Vec<(NodeId, T)>> {
        let done = self.is_done(&ticket);
        let nodes = lock(&self.answers)
            .remove(&ticket.0)
            .filter(|_| done)
            .context("a node did not answer")?;
        let read = |(node, (json, _)): (NodeId, (String, bool))| {
            let answer: Result<T, Failure> = serde_json::from_str(&json)?;
            Ok((node, answer.map_err(|failure| anyhow!(failure))?))
        };
        nodes.into_iter().map(read).collect()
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
