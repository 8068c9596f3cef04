//! Model checking: every order of a bounded number of events, with stateright.
//!
//! Any message may be delayed without bound, lost, reordered or repeated. A partition is the loss
//! of every message across it, and an outage is the same followed by a restart. What happens
//! within one cluster is run to its end after each event; the simulation interleaves that too.

use crate::world::*;
use decent_model::Phase;
use stateright::{Checker, HasDiscoveries, Model, Property};
use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

/// Two ticks outlast a lease, and one does not.
const TICK: Duration = Duration::from_secs(6);
const SAFE: &str = "no guarantee is broken";

/// How many more of each event a history may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Budget {
    ticks: u8,
    /// Requests of agents that reach an origin or a witness.
    renewals: u8,
    /// Requests, replies and writes that arrive late, out of order or twice.
    strays: u8,
    crashes: u8,
}

struct Protocol {
    failsafe: Failsafe,
    sabotage: Option<Sabotage>,
    budget: Budget,
}

/// What becomes of a request. One that is lost on the way is one that is never taken up.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Answered,
    ReplyLost,
    ReplyStrays,
    /// It stays in the network, to arrive any number of times at any later point.
    Strays,
}

#[derive(Clone, Debug, PartialEq)]
enum Event {
    Tick,
    /// An agent asks: its site, the placement, and whether it asks the witness.
    Renew(usize, u32, bool, Fate),
    /// The nth of what the origin has just sent.
    Carry(usize, Fate),
    StrayArrives(usize),
    JobEnds(usize),
    OperatorCrashes(usize),
    AgentCrashes(usize),
    /// The origin dies with a write on its way.
    OriginCrashesWriting,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct State {
    world: World,
    strays: Vec<Message>,
    budget: Budget,
}

fn in_order(messages: &mut Vec<Message>) {
    messages.sort_by_cached_key(|message| {
        BuildHasherDefault::<DefaultHasher>::default().hash_one(message)
    });
    messages.dedup();
}

impl State {
    fn write_in_flight(&self) -> Option<usize> {
        self.world.network.iter().position(|message| matches!(message, Message::Write(..)))
    }

    fn carry(&mut self, message: Message, fate: Fate) -> Option<()> {
        if matches!(fate, Fate::Strays | Fate::ReplyStrays) {
            self.budget.strays = self.budget.strays.checked_sub(1)?;
        }
        if fate == Fate::Strays {
            self.strays.push(message);
            return Some(());
        }
        let waiting = std::mem::take(&mut self.world.network);
        self.world.receive(message);
        match (std::mem::replace(&mut self.world.network, waiting).pop(), fate) {
            (Some(reply), Fate::Answered) => self.world.receive(reply),
            (Some(reply), Fate::ReplyStrays) => self.strays.push(reply),
            (None, Fate::ReplyLost | Fate::ReplyStrays) => return None,
            _ => {}
        }
        Some(())
    }

    fn settle(&mut self) {
        let world = &mut self.world;
        world.watch();
        world.step_origin();
        for site in CLUSTERS {
            let (agent, head, node) =
                (world.now(site, 1), world.clock(site, 2), world.clock(site, 3));
            loop {
                let cluster = &mut world.clusters[site];
                let before = cluster.clone();
                cluster.survey(agent.mono);
                cluster.think(agent, false);
                for number in cluster.held.keys().copied().collect::<Vec<_>>() {
                    cluster.work(number, false, agent.mono);
                    cluster.deliver(number, true, agent.mono);
                }
                for (&name, allocation) in &mut cluster.allocations {
                    allocation.start();
                    allocation.beat_once(head, node);
                    allocation.runs(name, node, &mut world.checker);
                }
                if *cluster == before {
                    break;
                }
            }
        }
        in_order(&mut world.network);
        in_order(&mut self.strays);
    }
}

impl Model for Protocol {
    type State = State;
    type Action = Event;

    fn init_states(&self) -> Vec<State> {
        let mut state = State {
            world: World::new(self.failsafe, self.sabotage),
            strays: Vec::new(),
            budget: self.budget,
        };
        state.settle();
        vec![state]
    }

    fn actions(&self, state: &State, events: &mut Vec<Event>) {
        // Nothing can tell a write that waits from one that has not been made, unless its writer dies.
        if let Some(write) = state.write_in_flight() {
            return events
                .extend([Event::Carry(write, Fate::Answered), Event::OriginCrashesWriting]);
        }
        events.push(Event::Tick);
        for fate in [Fate::Answered, Fate::ReplyLost, Fate::ReplyStrays, Fate::Strays] {
            events.extend((0..state.world.network.len()).map(|index| Event::Carry(index, fate)));
            for site in CLUSTERS {
                let held = state.world.clusters[site].held.keys();
                events.extend(held.flat_map(|&number| {
                    [false, true].map(|witness| Event::Renew(site, number, witness, fate))
                }));
            }
        }
        events.extend((0..state.strays.len()).map(Event::StrayArrives));
        events.extend([0, 1, 2].map(Event::OperatorCrashes));
        events.extend(
            CLUSTERS.into_iter().flat_map(|site| [Event::JobEnds(site), Event::AgentCrashes(site)]),
        );
    }

    fn next_state(&self, before: &State, event: Event) -> Option<State> {
        let mut budget = before.budget;
        match event {
            Event::Tick => budget.ticks = budget.ticks.checked_sub(1)?,
            Event::Renew(.., Fate::Strays | Fate::ReplyStrays)
            | Event::Carry(_, Fate::Strays | Fate::ReplyStrays)
                if budget.strays == 0 =>
            {
                return None;
            }
            Event::Renew(..) | Event::StrayArrives(_) => {
                budget.renewals = budget.renewals.checked_sub(1)?
            }
            Event::OperatorCrashes(_) | Event::AgentCrashes(_) | Event::OriginCrashesWriting => {
                budget.crashes = budget.crashes.checked_sub(1)?
            }
            Event::Carry(..) | Event::JobEnds(_) => {}
        }
        let mut state = State { budget, ..before.clone() };
        match event {
            Event::Tick => {
                state.world.time += TICK;
                state.world.network.clear();
            }
            Event::Renew(site, number, witness, fate) => {
                state.carry(state.world.renewal(site, number, witness)?, fate)?
            }
            Event::Carry(index, fate) => {
                let message = state.world.network.remove(index);
                state.carry(message, fate)?;
            }
            Event::StrayArrives(index) => {
                state.carry(state.strays[index].clone(), Fate::Answered)?
            }
            Event::JobEnds(site) => {
                let (clock, World { clusters, checker, .. }) =
                    (state.world.clock(site, 3), &mut state.world);
                let mut running =
                    clusters[site].allocations.iter_mut().filter_map(|(&name, allocation)| {
                        allocation.runs(name, clock, checker).then_some((name, allocation))
                    });
                let (name, allocation) = running.next()?;
                allocation.complete(name, checker);
            }
            Event::OperatorCrashes(site) => state.world.restart_operator(site),
            Event::AgentCrashes(site) => {
                let clock = state.world.clock(site, 1);
                state.world.clusters[site].held.keys().next()?;
                state.world.clusters[site].restart_agent(clock);
            }
            Event::OriginCrashesWriting => {
                let write = state.world.network.remove(state.write_in_flight()?);
                state.strays.push(write);
                state.world.restart_operator(0);
            }
        }
        state.settle();
        Some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        fn launched(state: &State, site: usize) -> bool {
            state.world.clusters[site].allocations.values().any(|allocation| allocation.launched)
        }
        let mut all = vec![
            Property::always(SAFE, |_, state: &State| state.world.checker.violation.is_none()),
            Property::sometimes("the job succeeds", |_, state: &State| {
                state.world.stored.phase == Phase::Succeeded
            }),
            Property::sometimes("an offer is withdrawn", |_, state: &State| {
                launched(state, 2) && !launched(state, 1)
            }),
        ];
        if self.failsafe != Failsafe::NoLease {
            all.push(Property::sometimes("the job fails over", |_, state: &State| {
                launched(state, 1) && launched(state, 2)
            }));
        }
        all
    }
}

fn check(failsafe: Failsafe, sabotage: Option<Sabotage>, budget: Budget) -> impl Checker<Protocol> {
    let checker = Protocol { failsafe, sabotage, budget }
        .checker()
        .threads(2)
        .finish_when(HasDiscoveries::AnyFailures)
        .spawn_dfs()
        .join();
    println!(
        "{failsafe:?}, {sabotage:?}, {budget:?}: {} distinct states",
        checker.unique_state_count()
    );
    checker
}

/// `make proofs` sets MODEL_BUDGET to ticks, renewals, strays and crashes.
fn budget() -> Budget {
    let text = std::env::var("MODEL_BUDGET").unwrap_or("2,3,1,1".into());
    let [ticks, renewals, strays, crashes] =
        text.split(',').map(|number| number.parse().unwrap()).collect::<Vec<_>>()[..]
    else {
        panic!("{text}")
    };
    Budget { ticks, renewals, strays, crashes }
}

#[test]
fn no_order_of_losses_repeats_and_crashes_breaks_a_guarantee() {
    for failsafe in [Failsafe::Witness, Failsafe::LeaseOnly, Failsafe::NoLease] {
        check(failsafe, None, budget()).assert_properties();
    }
}

#[test]
fn without_the_witnesss_promise_the_job_runs_on_two_clusters() {
    // A promise that is not stored is safe until the witness restarts.
    for (sabotage, crashes) in [(Sabotage::NoPromise, 0), (Sabotage::PromiseNotStored, 1)] {
        let history = check(
            Failsafe::Witness,
            Some(sabotage),
            Budget { ticks: 2, renewals: 3, strays: 0, crashes },
        )
        .discovery(SAFE)
        .unwrap();
        assert_eq!(
            history.last_state().world.checker.violation,
            Some("the job ran on two clusters at once")
        );
        println!("{:?}", history.into_actions());
    }
}
