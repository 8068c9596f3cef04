//! Three sites and one job. The origin is site 0; sites 1 and 2 each have a cluster, and each is
//! the witness for the other. Nothing happens here by itself: a driver picks every next event.

use crate::{checker::Checker, cluster::Cluster};
use decent_model::*;
use decent_protocol::{
    hosted::Hosted,
    lease::{Grant, Moment, Now},
    notary::Notary,
    owner::{Choice, Intent, Obstacle, Owner, Refusal, Stall, Surroundings},
    wire::*,
};
use std::{collections::BTreeSet, sync::LazyLock, time::Duration};

pub const LEASE: Span = Span::secs(10);
pub const CLUSTERS: [usize; 2] = [1, 2];
static NAMES: LazyLock<[Name; 3]> =
    LazyLock::new(|| ["a", "b", "c"].map(|name| name.parse().unwrap()));

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Failsafe {
    Witness,
    LeaseOnly,
    NoLease,
}

/// A part of the protocol to leave out, to show that the checks would notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sabotage {
    /// The witness says that it has promised, and goes on granting.
    NoPromise,
    /// It keeps its promise only in memory.
    PromiseNotStored,
}

/// Which task of which agent asked, and when by its clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Asker {
    pub site: usize,
    number: u32,
    life: u32,
    asked: Moment,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Message {
    Offer(usize, Box<Offer>),
    Report(Asker, Box<Report>),
    Verdict(Asker, Verdict),
    Attest(Asker, Terms),
    Attested(Asker, Option<Grant>),
    AskPromise(Terms),
    Promise(usize, u32, Promise),
    /// A status, on condition of a version, from the origin's nth process.
    Write(u32, u32, Box<JobStatus>),
}

fn site_of(name: &Name) -> usize {
    NAMES.iter().position(|known| known == name).unwrap()
}

impl Message {
    /// The sites that it goes from and to.
    pub fn route(&self) -> (usize, usize) {
        match self {
            Self::Offer(site, _) | Self::Verdict(Asker { site, .. }, _) => (0, *site),
            Self::Report(Asker { site, .. }, _) | Self::Promise(site, ..) => (*site, 0),
            Self::Attest(asker, _) => (asker.site, 3 - asker.site),
            Self::Attested(asker, _) => (3 - asker.site, asker.site),
            Self::AskPromise(terms) => (0, site_of(&terms.witness.site)),
            Self::Write(..) => (0, 0),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct World {
    pub failsafe: Failsafe,
    pub sabotage: Option<Sabotage>,
    /// True time, and each clock's rate in millionths: for each site its operator, agent, head node and other node.
    pub time: Duration,
    pub rates: [[u32; 4]; 3],
    pub spec: JobSpec,
    pub stored: JobStatus,
    version: u32,
    pub owner: Owner,
    /// The origin's process: how many there have been, the version that it knows, and whether it is writing.
    process: (u32, u32, bool),
    /// What the origin believes of its clusters.
    pub reachable: [bool; 3],
    pub better_elsewhere: bool,
    notaries: [(Notary, BTreeSet<PlacementId>); 2],
    pub clusters: [Cluster; 3],
    pub network: Vec<Message>,
    pub checker: Checker,
}

struct Outlook {
    failsafe: Failsafe,
    reachable: [bool; 3],
    better_elsewhere: bool,
}

fn host(site: usize) -> Host {
    let name = &NAMES[site];
    Host { site: name.clone(), subsystem: name.clone(), agent: name.clone(), key: *KEY }
}

static KEY: LazyLock<Digest> = LazyLock::new(|| Digest::of(b""));

impl Surroundings for Outlook {
    fn choose(&mut self, status: &JobStatus, _: &[Refusal]) -> Result<Choice, Obstacle> {
        let open = CLUSTERS.into_iter().filter(|&site| self.reachable[site]);
        let site = open.min_by_key(|&site| status.subsystem.as_ref() == Some(&NAMES[site]));
        let site = site.ok_or(Obstacle::Stalled(Stall { reason: "", message: String::new() }))?;
        let witness = (self.failsafe == Failsafe::Witness)
            .then(|| Witness { site: NAMES[3 - site].clone(), era: 0 });
        let lease = (self.failsafe != Failsafe::NoLease).then_some(LEASE);
        Ok(Choice {
            subsystem: NAMES[site].clone(),
            host: host(site),
            lease,
            witness,
            why: String::new(),
            candidates: [].into(),
            inputs: None,
            checkpoint: None,
        })
    }

    fn has_alternative(&self, _: &JobStatus, placement: &Placement) -> bool {
        self.reachable[3 - site_of(&placement.subsystem)]
    }

    fn is_better_elsewhere(
        &self,
        status: &JobStatus,
        placement: &Placement,
        _: &[Refusal],
    ) -> bool {
        self.better_elsewhere && self.has_alternative(status, placement)
    }

    fn is_called_away(&self, _: &JobStatus, _: &Placement, _: &[Refusal]) -> Result<bool, Stall> {
        Ok(false)
    }

    fn review_interval(&self) -> Duration {
        Duration::from_secs(4)
    }

    fn is_reachable(&self, placement: &Placement) -> bool {
        self.reachable[site_of(&placement.subsystem)]
    }

    fn last_answer(&self, _: &Placement) -> Option<Moment> {
        None
    }
}

fn id(number: u32) -> PlacementId {
    PlacementId { origin: NAMES[0].clone(), uid: NAMES[0].clone(), member: 0, number }
}

fn intent(spec: &JobSpec) -> Intent<'_> {
    Intent { spec, generation: 1 + i64::from(spec.cancel), declared_lost: None, on_hold: false }
}

impl World {
    pub fn new(failsafe: Failsafe, sabotage: Option<Sabotage>) -> Self {
        let shapes =
            vec![
                Shape { nodes: Some(1), tasks: None, walltime: Span::secs(86_400), weight: None };
                2
            ];
        let notary = || (Notary::new(0, BTreeSet::new(), Moment::default()), BTreeSet::new());
        Self {
            failsafe,
            sabotage,
            time: Duration::ZERO,
            rates: [[1_000_000; 4]; 3],
            spec: JobSpec {
                shapes,
                checkpoint: Some(CheckpointPolicy::default()),
                retries: Some(1000),
                ..JobSpec::default()
            },
            stored: JobStatus::default(),
            version: 0,
            owner: Owner::new(JobStatus::default(), Moment::default()),
            process: (0, 0, false),
            reachable: [true; 3],
            better_elsewhere: false,
            notaries: [notary(), notary()],
            clusters: Default::default(),
            network: Vec::new(),
            checker: Checker::default(),
        }
    }

    pub fn clock(&self, site: usize, machine: usize) -> Moment {
        Moment(Duration::from_nanos(
            self.time.as_millis() as u64 * u64::from(self.rates[site][machine]),
        ))
    }

    pub fn now(&self, site: usize, machine: usize) -> Now {
        Now { mono: self.clock(site, machine), wall: Time(0) }
    }

    pub fn send(&mut self, message: Message) {
        if !self.network.contains(&message) {
            self.network.push(message);
        }
    }

    /// Lets the origin decide, and sends what it asks to.
    pub fn step_origin(&mut self) {
        let (now, Self { failsafe, reachable, better_elsewhere, .. }) = (self.now(0, 0), &*self);
        let mut outlook = Outlook {
            failsafe: *failsafe,
            reachable: *reachable,
            better_elsewhere: *better_elsewhere,
        };
        let next = self.owner.step(intent(&self.spec), &mut outlook, now);
        if let Some(placement) = self.owner.recorded().placement.clone() {
            if next.offer {
                let offer = self
                    .owner
                    .offer(id(placement.number), (NAMES[0].clone(), String::new()), &self.spec, 0)
                    .unwrap();
                self.send(Message::Offer(site_of(&placement.subsystem), offer.into()));
            }
            if next.ask_promise {
                self.send(Message::AskPromise(
                    Terms::of(id(placement.number), &placement).unwrap(),
                ));
            }
        }
        if let (Some(status), (process, version, false)) =
            (self.owner.unrecorded().cloned(), self.process)
        {
            self.process.2 = true;
            self.send(Message::Write(process, version, status.into()));
        }
    }

    /// The origin's write has timed out, though it may yet land.
    pub fn give_up_write(&mut self) {
        self.process.2 = false;
    }

    /// The origin's watch shows the object.
    pub fn watch(&mut self) {
        if !self.process.2 && self.process.1 != self.version {
            self.process.1 = self.version;
            self.owner.reload(self.stored.clone(), self.clock(0, 0));
        }
    }

    pub fn cancel(&mut self) {
        (self.spec.cancel, self.checker.cancelled) = (true, true);
        self.version += 1;
    }

    pub fn restart_operator(&mut self, site: usize) {
        let now = self.clock(site, 0);
        if site == 0 {
            self.owner = Owner::new(self.stored.clone(), now);
            self.process = (self.process.0 + 1, self.version, false);
        } else {
            let (notary, promises) = &mut self.notaries[site - 1];
            *notary = Notary::new(0, promises.clone(), now);
        }
    }

    /// One placement's agent asks its origin, or its witness, for a lease.
    pub fn renewal(&self, site: usize, number: u32, of_witness: bool) -> Option<Message> {
        let held = self.clusters[site].held.get(&number).filter(|held| !held.hosted.is_over())?;
        let (asker, entry) = (
            Asker { site, number, life: held.life, asked: self.clock(site, 1) },
            held.hosted.entry(),
        );
        if of_witness {
            entry.ticket.as_ref()?;
            return Some(Message::Attest(asker, Terms::of(id(number), &entry.offer.placement)?));
        }
        Some(Message::Report(asker, held.hosted.report(asker.asked).into()))
    }

    fn asking(&mut self, asker: Asker) -> Option<&mut Hosted> {
        self.clusters[asker.site]
            .held
            .get_mut(&asker.number)
            .filter(|held| held.life == asker.life)
            .map(|held| &mut held.hosted)
    }

    pub fn receive(&mut self, message: Message) {
        let to = message.route().1;
        let now = self.now(to, 0);
        match message {
            Message::Offer(site, offer) => {
                if !self.clusters[site].held.contains_key(&offer.id.number) {
                    self.clusters[site].hold(offer.id.number, Hosted::offered(*offer));
                }
            }
            Message::Report(asker, report) => {
                let ticket = |_: &Placement| Some(SignedTicket::default());
                let verdict = self.owner.hear(
                    intent(&self.spec),
                    (&host(asker.site), &report),
                    0,
                    ticket,
                    now,
                );
                self.send(Message::Verdict(asker, verdict));
            }
            Message::Verdict(asker, verdict) => self
                .asking(asker)
                .into_iter()
                .for_each(|hosted| hosted.origin_answered(verdict.clone(), asker.asked)),
            Message::Attest(asker, terms) => {
                let grant = self.notaries[to - 1].0.renew(&terms, now.mono);
                self.send(Message::Attested(asker, grant));
            }
            Message::Attested(asker, grant) => self
                .asking(asker)
                .into_iter()
                .for_each(|hosted| hosted.witness_answered(grant, asker.asked)),
            Message::AskPromise(terms) => {
                let (notary, promises) = &mut self.notaries[to - 1];
                let promise = match self.sabotage {
                    Some(Sabotage::NoPromise) => notary.clone().promise(&terms, now.mono),
                    _ => notary.promise(&terms, now.mono),
                };
                if promise == Promise::Made && self.sabotage.is_none() {
                    promises.insert(terms.id.clone());
                }
                self.send(Message::Promise(to, terms.id.number, promise));
            }
            Message::Promise(_, number, promise) => {
                self.owner.witness_answered(number, promise, now.mono)
            }
            Message::Write(process, version, status) => {
                let (lands, awaited) =
                    (version == self.version, self.process == (process, version, true));
                if lands {
                    self.checker.stored(&status);
                    (self.stored, self.version) = ((*status).clone(), version + 1);
                }
                if awaited {
                    self.process = (process, version + u32::from(lands), false);
                    if lands {
                        self.owner.wrote(*status);
                    }
                }
            }
        }
    }
}
