//! Seeded simulation: one job through a stormy time and then a calm one, in which it must end and
//! every cluster must be left clean. `SEEDS=17..18` replays one history, and prints its statuses.

use crate::world::*;
use decent_model::{ConditionKind, Ending, Failure, Phase};
use decent_protocol::{
    ending::Facts,
    hosted::{BatchState, Task},
    lease::{MAX_DRIFT, Moment, PAUSE_ALLOWANCE, renewal_interval},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use std::time::Duration;

const STEP: Duration = Duration::from_millis(250);
const STORM: Duration = Duration::from_secs(90);
const CALM: Duration = Duration::from_secs(400);
/// The job's length, and the work between its commits, in steps.
const WORK: u32 = 120;
const COMMIT: u32 = 12;

/// What can be out of order, and so the index of the time until which it is.
#[derive(Clone, Copy)]
enum Outage {
    Operator,
    Agent,
    /// The link between the two other sites.
    Link,
    /// Files written on one node are not seen on another.
    Spool,
    Batch,
}

struct Simulation {
    world: World,
    random: StdRng,
    until: [[Duration; 3]; 5],
    /// The chances, in each step of the storm, of a fault, and that a message is lost or kept waiting.
    fault: f64,
    loss: f64,
    delay: f64,
    /// How long a supervisor takes to pause its node.
    slowness: Duration,
}

#[derive(Default, Debug, PartialEq)]
struct Tally {
    failovers: u64,
    pauses: u64,
    cancelled: u64,
    resized: u64,
    reshaped: u64,
    steps: u64,
}

impl Simulation {
    fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let failsafe =
            [Failsafe::Witness, Failsafe::Witness, Failsafe::LeaseOnly, Failsafe::NoLease]
                [random.random_range(0..4)];
        let mut world = World::new(failsafe, sabotage);
        let slowest = (1e6 * (1.0 - MAX_DRIFT)) as u32;
        world.rates = world.rates.map(|site| {
            site.map(|_| {
                [slowest, 1_000_000, random.random_range(slowest..1_000_000)]
                    [random.random_range(0..3)]
            })
        });
        let (fault, loss, delay) = (
            random.random_range(0.0..0.12),
            random.random_range(0.0..0.4),
            random.random_range(0.0..0.8),
        );
        let slowness =
            PAUSE_ALLOWANCE.mul_f64((1.0 - MAX_DRIFT) * f64::from(random.random_range(0..2)));
        Self { world, random, until: Default::default(), fault, loss, delay, slowness }
    }

    fn is_out(&self, what: Outage, site: usize) -> bool {
        self.world.time < self.until[what as usize][site]
    }

    fn is_cut(&self, from: usize, to: usize) -> bool {
        from != to && self.is_out(Outage::Link, 3 - from - to)
    }

    /// True with this chance in the storm, and never in the calm.
    fn mishap(&mut self, chance: f64) -> bool {
        self.world.time < STORM && self.random.random_bool(chance)
    }

    fn strike(&mut self) {
        let (site, cluster) = (self.random.random_range(0..3), self.random.random_range(1..3));
        let end = self.world.time + STEP * self.random.random_range(1..120);
        let mut out = |what: Outage, site: usize| {
            self.until[what as usize][site] = self.until[what as usize][site].max(end)
        };
        let allocations = self.world.clusters[cluster].allocations.values_mut();
        let live = allocations.filter(|allocation| allocation.listed == Some(BatchState::Live));
        match self.random.random_range(0..40) {
            0..6 => out(Outage::Operator, site),
            6..10 => out(Outage::Agent, cluster),
            10..16 => out(Outage::Link, site),
            16..22 => {
                (0..3).filter(|&other| other != site).for_each(|other| out(Outage::Link, other))
            }
            22..26 => out(Outage::Spool, cluster),
            26..28 => out(Outage::Batch, cluster),
            28..30 => {
                [Outage::Operator, Outage::Agent, Outage::Batch]
                    .into_iter()
                    .for_each(|what| out(what, cluster));
                live.for_each(|allocation| (allocation.listed, allocation.alive) = (None, false));
            }
            // The node is dead, or only cut off from the batch system.
            kind @ 30..34 => live.for_each(|allocation| {
                allocation.alive &= kind < 32;
                allocation.listed = Some(BatchState::NodeFailed);
            }),
            // The script exits 0 when the batch system signals it.
            34..36 => live.filter(|allocation| allocation.alive).for_each(|allocation| {
                allocation.end(&Facts {
                    exit_code: Some(0),
                    interrupted: true,
                    ..Facts::default()
                });
            }),
            36..39 => self.world.better_elsewhere = true,
            _ if self.random.random_bool(0.3) => self.world.cancel(),
            _ => {}
        }
    }

    fn run_network(&mut self) {
        for message in std::mem::take(&mut self.world.network) {
            let (from, to) = message.route();
            let (is_write, to_operator) = (
                matches!(message, Message::Write(..)),
                !matches!(
                    message,
                    Message::Offer(..) | Message::Verdict(..) | Message::Attested(..)
                ),
            );
            // An agent reaches its origin through its own operator, and its witness directly.
            let relayed =
                matches!(message, Message::Offer(..) | Message::Report(..) | Message::Verdict(..))
                    && self.is_out(Outage::Operator, from.max(to));
            let deaf = relayed
                || self.is_out(if to_operator { Outage::Operator } else { Outage::Agent }, to);
            if self.mishap(self.delay) {
                self.world.network.push(message);
            } else if is_write && self.mishap(self.loss) {
                self.world.give_up_write();
                self.world.network.extend(self.random.random_bool(0.5).then_some(message));
            } else if is_write || !(deaf || self.is_cut(from, to) || self.mishap(self.loss)) {
                if self.mishap(0.1) {
                    self.world.network.push(message.clone());
                }
                self.world.receive(message);
            }
        }
    }

    fn run_agent(&mut self, site: usize) {
        let now = self.world.now(site, 1);
        if !self.is_out(Outage::Batch, site) && self.random.random_bool(0.3) {
            self.world.clusters[site].survey(now.mono);
        }
        // Tasks come before the next turn, so a crash can fall between a task and its record.
        for number in self.world.clusters[site].held.keys().copied().collect::<Vec<_>>() {
            if !self.is_out(Outage::Batch, site) && !self.mishap(self.delay) {
                let garbled = self.mishap(self.loss / 2.0);
                self.world.clusters[site].work(number, garbled, now.mono);
            }
            let arrives = !self.is_cut(site, 0)
                && !self.is_out(Outage::Operator, 0)
                && !self.is_out(Outage::Operator, site);
            self.world.clusters[site].deliver(number, arrives, now.mono);
        }
        if self.mishap(self.fault / 10.0) {
            return self.world.clusters[site].restart_agent(now.mono);
        }
        let restless = self.mishap(self.fault / 2.0);
        self.world.clusters[site].think(now, restless);
        let beat =
            self.world.time.as_millis().is_multiple_of(renewal_interval(Some(LEASE.0)).as_millis());
        for number in self.world.clusters[site].held.keys().copied().collect::<Vec<_>>() {
            for of_witness in [false, true] {
                if beat || !of_witness && self.random.random_bool(0.25) {
                    self.world.network.extend(self.world.renewal(site, number, of_witness));
                }
            }
        }
    }

    /// Returns whether the job ran, and whether it was paused.
    fn run_allocations(&mut self, site: usize) -> (bool, bool) {
        let (head, node) = (self.world.clock(site, 2), self.world.clock(site, 3));
        let mut late = [(); 2]
            .map(|()| self.is_out(Outage::Spool, site) || self.mishap(self.delay))
            .into_iter()
            .cycle();
        let starts = !self.is_out(Outage::Batch, site)
            && self.random.random_bool(if self.world.time < STORM { 0.1 } else { 0.5 });
        let (World { clusters, checker, .. }, mut seen) = (&mut self.world, (false, false));
        for (&name, allocation) in &mut clusters[site].allocations {
            if starts {
                allocation.start();
            }
            if late.next() == Some(false) && allocation.state[1] != allocation.state[0] {
                allocation.state[1] = allocation.state[0].clone();
            }
            if late.next() == Some(false) {
                allocation.answer[1] = allocation.answer[0].clone();
            }
            if allocation.alive {
                allocation.ask(head);
                allocation.listen(head, node);
            }
            if allocation.runs(name, Moment(node.0.saturating_sub(self.slowness)), checker) {
                seen.0 = true;
                allocation.work += 1;
                if allocation.work >= WORK {
                    allocation.complete(name, checker);
                } else if allocation.answer[1].reshape {
                    allocation.commit(name);
                    allocation.end(&Facts { reshaped: true, ..Facts::default() });
                } else if allocation.work.is_multiple_of(COMMIT) {
                    allocation.commit(name);
                }
            } else {
                seen.1 |= allocation.alive && allocation.launched;
            }
        }
        seen
    }

    /// Returns, for each cluster, whether the job ran there and whether it was paused.
    fn step(&mut self) -> [(bool, bool); 2] {
        if self.mishap(self.fault) {
            self.strike();
        }
        self.world.time += STEP;
        self.world.better_elsewhere &= self.mishap(0.97);
        for site in 0..3 {
            if self.until[Outage::Operator as usize][site] == self.world.time {
                self.world.restart_operator(site);
            }
            if self.until[Outage::Agent as usize][site] == self.world.time {
                let clock = self.world.clock(site, 1);
                self.world.clusters[site].restart_agent(clock);
            }
            // The origin learns only in time which clusters it can reach.
            if self.random.random_bool(0.2) {
                self.world.reachable[site] = !self.is_cut(0, site)
                    && !self.is_out(Outage::Operator, site)
                    && !self.is_out(Outage::Agent, site);
            }
        }
        self.run_network();
        if !self.is_out(Outage::Operator, 0) {
            if !self.mishap(self.delay) {
                self.world.watch();
            }
            self.world.step_origin();
        }
        CLUSTERS.map(|site| {
            if !self.is_out(Outage::Agent, site) {
                self.run_agent(site);
            }
            self.run_allocations(site)
        })
    }

    fn run(mut self, trace: bool, tally: &mut Tally) -> Result<(), &'static str> {
        let (mut ran, mut paused, mut shown) = ([false; 2], false, None);
        while self.world.time < STORM + CALM {
            for (ran, seen) in ran.iter_mut().zip(self.step()) {
                (*ran, paused) = (*ran || seen.0, paused || seen.1);
            }
            let world = &self.world;
            if trace && shown.replace(world.stored.clone()).as_ref() != Some(&world.stored) {
                println!("{:?} {}", world.time, serde_json::json!(world.stored));
            }
            tally.steps += 1;
            world.checker.violation.map_or(Ok(()), Err)?;
            let busy = |allocation: &crate::cluster::Allocation| {
                allocation.alive || allocation.listed == Some(BatchState::Live)
            };
            let clean = world.clusters.iter().all(|cluster| {
                cluster.journal.is_empty() && !cluster.allocations.values().any(busy)
            });
            if world.stored.phase.is_final() && clean {
                tally.failovers += u64::from(ran == [true; 2]);
                tally.pauses += u64::from(paused);
                let mut allocations =
                    world.clusters.iter().flat_map(|cluster| cluster.allocations.values());
                tally.resized += u64::from(allocations.any(|allocation| allocation.revision > 0));
                let mut endings = world.stored.attempts.iter().map(|attempt| attempt.reason);
                tally.reshaped += u64::from(endings.any(|ending| ending == Some(Ending::Reshaped)));
                tally.cancelled += u64::from(world.stored.phase == Phase::Failed);
                return Ok(());
            }
        }
        if trace {
            println!("{:#?}", self.world);
        }
        Err("the job is stuck, or something of it is left on a cluster")
    }
}

#[test]
fn no_seed_loses_doubles_or_strands_a_job() {
    let range = std::env::var("SEEDS").unwrap_or("0..2000".into());
    let (first, end) = range
        .split_once("..")
        .map(|(first, end)| (first.parse::<u64>().unwrap(), end.parse::<u64>().unwrap()))
        .unwrap();
    let mut tally = Tally::default();
    let failure =
        |seed| Some((seed, Simulation::new(seed, None).run(end - first == 1, &mut tally).err()?));
    assert_eq!(
        (first..end).filter_map(failure).take(10).collect::<Vec<_>>(),
        [],
        "replay one with SEEDS=N..N+1"
    );
    println!("seeds {range}: {tally:?}");
    assert!(
        end - first < 1000
            || [tally.failovers, tally.pauses, tally.resized, tally.reshaped]
                .iter()
                .all(|&count| count > 100),
        "the faults are too mild to show anything"
    );
}

#[test]
fn a_seed_replays_its_history() {
    let history = || {
        let mut simulation = Simulation::new(7, None);
        (0..400).map(|_| (simulation.step(), simulation.world.clone())).collect::<Vec<_>>()
    };
    assert!(history() == history());
}

#[test]
fn the_checker_catches_a_witness_that_breaks_its_promise() {
    let run = |seed| {
        Simulation::new(seed, Some(Sabotage::NoPromise)).run(false, &mut Tally::default()).err()
    };
    assert_eq!((0..2000).find_map(run), Some("the job ran on two clusters at once"));
}

#[test]
fn a_job_whose_outputs_cannot_be_read_says_so_and_in_the_end_fails_with_its_files_kept() {
    let mut simulation =
        Simulation { fault: 0.0, loss: 0.0, delay: 0.0, ..Simulation::new(0, None) };
    let (mut stalled, mut kept) = (false, None);
    while kept.is_none() && simulation.world.time < Duration::from_secs(1200) {
        simulation.step();
        let (clock, world) = (simulation.world.clock(1, 1), &mut simulation.world);
        stalled |= world
            .stored
            .holding(ConditionKind::Stalled)
            .is_some_and(|stall| stall.reason == "AgentTrouble");
        match world.clusters[1].held.get(&1).and_then(|held| held.task) {
            Some(Task::Collect { .. }) => world.clusters[1].work(1, true, clock),
            Some(Task::Clean { keep_files }) => kept = Some(keep_files),
            _ => {}
        }
    }
    let status = &simulation.world.stored;
    assert_eq!(
        (stalled, kept, status.reason, status.exit_code),
        (true, Some(true), Some(Failure::OutputsUncollected), Some(0))
    );
}
