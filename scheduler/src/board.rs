//! The nodes as a plan hands them out: what can start now, and when the rest could.

use crate::nodes::{Amount, NodeGroup, Nodes, Room};
use serde::{Deserialize, Serialize};

/// How many groups a plan may add before they are summarised again.
const GROWTH: usize = 128;

/// One way to run a job on one cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Demand {
    pub nodes: u32,
    pub each: Room,
    /// The seconds that the rest of the job is estimated to take.
    pub time: f64,
    /// The seconds for which it may hold the nodes.
    pub limit: u64,
    pub weight: f64,
}

impl Demand {
    /// In node-seconds.
    pub fn work(&self) -> f64 {
        f64::from(self.nodes) * self.time
    }
}

/// Nodes that are promised to the first job that must wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reservation {
    pub at: u64,
    pub each: Room,
    /// How many more nodes than it needs will be free for it by then.
    pub spare: u32,
}

impl Reservation {
    fn counts_on(&self, group: &NodeGroup) -> bool {
        group.has_room(self.each) || group.could_hold(self.each) && group.until <= self.at
    }
}

#[derive(Clone)]
pub struct Board {
    pub now: u64,
    nodes: Nodes,
    reservation: Option<Reservation>,
    summarise_at: usize,
    /// For the need last asked about, since a job's sizes and most queues share one.
    supply: Supply,
}

#[derive(Clone, Default)]
struct Supply {
    of: Option<Room>,
    free: u32,
    /// Those of the free nodes that the reservation does not count on.
    unreserved: u32,
    working: u32,
    /// What the need is of all the working nodes, in whichever resource that is most.
    share: f64,
    /// Each second at which more come free, with the total by then.
    later: Vec<(u64, u32)>,
}

impl Board {
    pub fn new(now: u64, nodes: Nodes, reservation: Option<Reservation>) -> Self {
        let summarise_at = nodes.groups().len() + GROWTH;
        Self { now, nodes, reservation, summarise_at, supply: Supply::default() }
    }

    pub fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    pub fn reservation(&self) -> Option<Reservation> {
        self.reservation
    }

    pub fn into_nodes(self) -> Nodes {
        self.nodes
    }

    #[inline]
    fn supply(&mut self, need: Room) -> &Supply {
        if self.supply.of != Some(need) {
            self.count(need);
        }
        &self.supply
    }

    fn count(&mut self, need: Room) {
        let (mut free, mut unreserved, mut busy) = (0_u32, 0_u32, 0_u32);
        let mut later = std::mem::take(&mut self.supply.later);
        let mut whole = Amount::default();
        later.clear();
        later.reserve(self.nodes.groups().len());
        for group in self.nodes.groups().iter().filter(|group| group.could_hold(need)) {
            whole = whole.plus(Amount::of(group.count, group.whole));
            if !group.has_room(need) {
                busy = busy.saturating_add(group.count);
                later.push((group.until, busy));
                continue;
            }
            free = free.saturating_add(group.count);
            if self.reservation.is_none_or(|reservation| !reservation.counts_on(group)) {
                unreserved = unreserved.saturating_add(group.count);
            }
        }
        let (working, share) = (free.saturating_add(busy), Amount::of(1, need).share_of(whole));
        self.supply = Supply { of: Some(need), free, unreserved, working, share, later };
    }

    pub fn free(&mut self, need: Room) -> u32 {
        self.supply(need).free
    }

    pub fn working(&mut self, need: Room) -> u32 {
        self.supply(need).working
    }

    /// How much it would take of the nodes that could run it.
    pub fn share(&mut self, demand: &Demand) -> f64 {
        self.supply(demand.each).share * f64::from(demand.nodes)
    }

    pub fn could_ever_run(&mut self, demand: &Demand) -> bool {
        self.working(demand.each) >= demand.nodes
    }

    /// Whether it has room now, and would not delay the reservation.
    #[inline]
    pub fn can_start(&mut self, demand: &Demand) -> bool {
        let &Supply { free, unreserved, .. } = self.supply(demand.each);
        demand.nodes <= free
            && self.reservation.is_none_or(|reservation| {
                self.now + demand.limit <= reservation.at
                    || demand.nodes <= unreserved.saturating_add(reservation.spare)
            })
    }

    /// The second by which enough nodes are free if every job uses its limit, leaving the queue
    /// aside. `None` if too few are working.
    pub fn earliest(&mut self, demand: &Demand) -> Option<u64> {
        let (now, supply) = (self.now, self.supply(demand.each));
        let Some(missing @ 1..) = demand.nodes.checked_sub(supply.free) else { return Some(now) };
        let enough = supply.later.partition_point(|&(_, freed)| freed < missing);
        // A job that is past its limit is about to end.
        supply.later.get(enough).map(|&(at, _)| at.max(now + 1))
    }

    /// Gives it its nodes, if it can start.
    #[inline]
    pub fn try_start(&mut self, demand: &Demand) -> bool {
        let starts = self.can_start(demand);
        if starts {
            self.start(demand);
        }
        starts
    }

    fn start(&mut self, demand: &Demand) {
        let until = self.now + demand.limit;
        let overrun = self.reservation.as_mut().filter(|reservation| until > reservation.at);
        let reserved = |group: &NodeGroup| overrun.as_ref().is_some_and(|it| it.counts_on(group));
        let encroached = self.nodes.take((demand.nodes, demand.each), until, reserved);
        if let Some(reservation) = overrun {
            reservation.spare = reservation.spare.saturating_sub(encroached);
        }
        if self.nodes.groups().len() > self.summarise_at {
            self.nodes.summarise(self.now);
            self.summarise_at = self.nodes.groups().len() + GROWTH;
        }
        self.supply.of = None;
    }

    /// Promises it the earliest start, unless another job has the promise or too few nodes work.
    pub fn reserve(&mut self, demand: &Demand) -> bool {
        if self.reservation.is_some() {
            return false;
        }
        let Some(at) = self.earliest(demand) else { return false };
        let mut reservation = Reservation { at, each: demand.each, spare: 0 };
        reservation.spare =
            self.nodes.count(|group| reservation.counts_on(group)).saturating_sub(demand.nodes);
        self.promise(reservation);
        true
    }

    pub(crate) fn promise(&mut self, reservation: Reservation) {
        (self.reservation, self.supply.of) = (Some(reservation), None);
    }
}
