//! Reshaping: sharing the cluster out afresh among the waiting jobs and those that can be stopped.
//!
//! Each size of each job has a value: how fast it makes the job go, times how much the job matters.
//! A knapsack picks the sizes of greatest total value. A running job that gets another size, or
//! none, is stopped at a checkpoint and planned again as a waiting job.
//!
//! On a shared queue a stopped job goes to the back. So there, jobs are stopped only if everything
//! that runs or waits will then have room.

use super::{
    Job, Place, Running, Turn, Waiting,
    backfill::{self, Line, Sizer},
    knapsack::{Item, Knapsack},
    priced::Priced,
};
use crate::{
    board::{Board, Demand, Reservation},
    nodes::{Amount, NodeGroup, Room},
};
use std::time::Duration;

/// A job runs for this many times the cost of a stop before it is stopped again.
const RUN_PER_COST: u64 = 15;
/// Waiting jobs bid until their narrowest sizes would fill the cluster this many times.
const DEPTH: f64 = 2.0;
/// The price of the whole cluster's time, in jobs' time.
const PER_JOB_OUTLASTING: f64 = 1.8;
const PER_USUAL_JOB: f64 = 2.5;
/// A job matters twice as much once it has run this many seconds, so a long one is not slowed for ever.
const SENIORITY: f64 = 300_000.0;
/// The size that a job has counts this many times, and more by this many times the share of its
/// remaining time that a stop would cost.
const STAYING: f64 = 1.06;
const COST_OF_STOP: f64 = 3.3;
/// Even idle nodes cost a little, so that a job does not take many for next to no gain.
const THRIFT: f64 = 0.3;
/// How many times more an overdue job matters.
const OVERDUE_WORTH: f64 = 1000.0;
/// On a shared queue, the value of running at all. It outweighs that of any speed.
const PRESENCE: f64 = 1e9;
/// How many jobs may be found not to fit the actual nodes before a pass gives up on stopping any.
const TRIES: usize = 4;

/// What a stop at a checkpoint means for one job. Times are in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stopping {
    /// For how long it holds its nodes without getting on.
    pub cost: u64,
    pub shortest_run: u64,
    /// The least time limit that it may be given to fit a gap. `None` if it may not.
    pub shortest_gap: Option<u64>,
    /// How long before a reservation its allocation must end, for the batch system to agree.
    pub lead: u64,
}

impl Stopping {
    pub fn new(cost: Duration, at_least: Duration) -> Self {
        let cost = cost.as_secs_f64().ceil() as u64;
        let shortest_run = at_least.as_secs().max(RUN_PER_COST * cost);
        Self { cost, shortest_run, shortest_gap: Some(shortest_run + cost), lead: 0 }
    }
}

impl Running {
    fn stoppable_at(&self) -> Option<u64> {
        let stopping = self.job.stopping?;
        let at = self.started + stopping.shortest_run;
        (at + stopping.cost < self.until).then_some(at)
    }

    fn is_loose(&self, now: u64) -> bool {
        self.stops || self.stoppable_at().is_some_and(|at| at <= now)
    }

    fn held(&self) -> Amount {
        Amount::of(self.job.demand().nodes, self.job.demand().each)
    }

    /// The nodes that would come to have room for this, if it stopped.
    fn frees(&self, need: Room) -> u32 {
        let demand = self.job.demand();
        let opens = !self.beside.holds(need) && self.beside.holds(need.less(demand.each));
        if opens { demand.nodes } else { 0 }
    }
}

/// Of the estimate that a job started with at `since`.
fn share_left(job: &Job, since: u64, now: u64) -> f64 {
    (1.0 - now.saturating_sub(since) as f64 / job.demand().time).max(0.0)
}

fn work_left(job: &Job, share_left: f64) -> f64 {
    job.narrowest().time * share_left * f64::from(job.narrowest().nodes + 1)
}

#[derive(Clone, Copy)]
enum Bidder {
    Waiting(usize),
    /// It has been told to stop already.
    Stopping(usize),
    /// With the value of leaving it alone.
    Running(usize, f64),
}

struct Auction<'a> {
    priced: &'a Priced,
    dedicated: bool,
    now: u64,
    whole: Amount,
    /// The nodes that stops could free.
    loose: u32,
    /// The index of the first overdue job that waits, and when it arrived.
    overdue: Option<(usize, u64)>,
    /// The work left of every job present, in rising order.
    works: Vec<f64>,
    knapsack: Knapsack,
    bidders: Vec<Bidder>,
}

/// False if it has planned no starts, which leaves them to backfilling.
pub fn plan(
    priced: &Priced,
    dedicated: bool,
    board: &mut Board,
    waiting: &mut [Waiting],
    running: &mut [Running],
) -> bool {
    let mut jobs = waiting.iter().map(|it| &it.job).chain(running.iter().map(|it| &it.job));
    if jobs.all(|job| job.stopping.is_none()) {
        return false;
    }
    waiting.iter_mut().for_each(|waiting| waiting.turn = Turn::Wait);
    // What has been released to the batch system will have its nodes, whatever is decided here.
    for released in waiting.iter_mut().filter(|it| dedicated && it.place != Place::Held) {
        backfill::start(board, released, false);
    }
    let total = |room: fn(&NodeGroup) -> Room| {
        let up = board.nodes().groups().iter().filter(|group| group.up);
        up.map(|group| Amount::of(group.count, room(group))).fold(Amount::default(), Amount::plus)
    };
    let (whole, free) = (total(|group| group.whole), total(|group| group.free));
    let (knapsack, bidders) = Default::default();
    let now = board.now;
    let overdue = waiting.iter().position(|it| {
        !it.starts() && it.job.is_overdue(now) && board.could_ever_run(it.job.narrowest())
    });
    let overdue = overdue.map(|index| (index, waiting[index].job.arrived));
    let of_running =
        running.iter().map(|run| work_left(&run.job, share_left(&run.job, run.started, board.now)));
    let mut works: Vec<f64> =
        waiting.iter().map(|it| work_left(&it.job, 1.0)).chain(of_running).collect();
    works.sort_unstable_by(f64::total_cmp);
    let loose =
        running.iter().filter(|run| run.is_loose(now)).map(|run| run.job.demand().nodes).sum();
    let mut auction =
        Auction { priced, dedicated, now, whole, loose, overdue, works, knapsack, bidders };
    auction.enter_running(board, running);
    if !auction.enter_waiting(board, waiting) && !dedicated {
        return false;
    }
    let free = running.iter().filter(|run| run.stops).map(Running::held).fold(free, Amount::plus);
    let Some(picks) = auction.settle(board, free, waiting, running) else { return false };
    auction.start(&picks, board, waiting, running);
    true
}

impl Auction<'_> {
    /// Overdue jobs go by arrival, an order that never changes, so they do not stop each other in turn.
    fn has_precedence(&self, job: &Job, waited_until: u64) -> bool {
        job.is_overdue(waited_until) && self.overdue.is_none_or(|(_, first)| job.arrived <= first)
    }

    /// `run` is given for a job that would have to be stopped to change its size.
    fn items<'j>(
        &self,
        job: &'j Job,
        run: Option<&Running>,
    ) -> impl Iterator<Item = Item> + use<'j> {
        let whole = self.whole;
        let share = move |demand: &Demand| Amount::of(demand.nodes, demand.each).share_of(whole);
        let least =
            |of: &dyn Fn(&Demand) -> f64| job.demands.iter().map(of).fold(f64::MAX, f64::min);
        let since = run.map_or(self.now, |run| run.started);
        let (ran, left) = (self.now.saturating_sub(since), share_left(job, since, self.now));

        // Its progress is worth its own time, and its nodes' time to the jobs that will outlast it.
        let outlasting =
            self.works.len() - self.works.partition_point(|&it| it <= work_left(job, left));
        let price =
            PER_JOB_OUTLASTING * outlasting as f64 + PER_USUAL_JOB * self.priced.crowd.usual;
        let worth = least(&|demand| demand.time * (job.penalty + price * share(demand)))
            * (1.0 + (job.ran + ran) as f64 / SENIORITY)
            * if self.has_precedence(job, since) { OVERDUE_WORTH } else { 1.0 }
            / -least(&|demand| -demand.weight);
        let time_left = (least(&|demand| demand.time) * left).max(1.0);
        let staying = run
            .and(job.stopping)
            .map_or(1.0, |stopping| STAYING + COST_OF_STOP * stopping.cost as f64 / time_left);
        let presence = if self.dedicated { 0.0 } else { PRESENCE };
        job.demands.iter().enumerate().map(move |(index, demand)| {
            let speed = demand.weight / demand.time / (1.0 + THRIFT * share(demand) / job.penalty);
            let value = presence + worth * speed * if index == job.chosen { staying } else { 1.0 };
            Item {
                index,
                amount: Amount::of(demand.nodes, demand.each),
                share: share(demand),
                value,
            }
        })
    }

    fn is_in_reach(&self, board: &mut Board, demand: &Demand) -> bool {
        board.could_ever_run(demand) && demand.nodes <= board.free(demand.each) + self.loose
    }

    fn enter_running(&mut self, board: &mut Board, running: &[Running]) {
        let now = self.now;
        for (index, run @ Running { job, .. }) in
            running.iter().enumerate().filter(|(_, run)| run.is_loose(now))
        {
            let mut items: Vec<Item> = self.items(job, (!run.stops).then_some(run)).collect();
            let staying = items[job.chosen].value;
            items.retain(|item| {
                item.index <= job.chosen || self.is_in_reach(board, &job.demands[item.index])
            });
            self.knapsack.enter(items);
            self.bidders.push(if run.stops {
                Bidder::Stopping(index)
            } else {
                Bidder::Running(index, staying)
            });
        }
    }

    /// True if every one of them has entered.
    fn enter_waiting(&mut self, board: &mut Board, waiting: &mut [Waiting]) -> bool {
        let (mut line, mut asked, mut all) = (Line::of(waiting), 0.0, true);
        for (index, waiting) in waiting.iter_mut().enumerate().filter(|(_, it)| !it.starts()) {
            line.behind -= 1;
            // One that cannot be stopped keeps its size for life, so the present is no guide to it.
            let locked = waiting.job.stopping.is_none();
            if locked && waiting.place != Place::Foreign {
                waiting.job.chosen = self.priced.choose(
                    board,
                    waiting,
                    Line { waited: waiting.job.waited(self.now), ..line },
                );
            }
            let job = &waiting.job;
            let mut is_open = |item: &Item| {
                (!locked || item.index == job.chosen)
                    && self.is_in_reach(board, &job.demands[item.index])
            };
            let items: Vec<Item> = self.items(job, None).filter(&mut is_open).collect();
            let Some(least) = items.first() else {
                all = false;
                continue;
            };
            asked += least.share;
            self.knapsack.enter(items);
            self.bidders.push(Bidder::Waiting(index));
            if asked > DEPTH {
                return false;
            }
        }
        all
    }

    /// Picks the sizes, and marks the jobs that must stop for them.
    fn settle(
        &mut self,
        board: &mut Board,
        free: Amount,
        waiting: &[Waiting],
        running: &mut [Running],
    ) -> Option<Vec<Option<Item>>> {
        let Self { knapsack, bidders, dedicated, .. } = self;
        // Those that are left out stay as they are: running, or waiting.
        let mut solve = |left_out: &dyn Fn(usize) -> bool, running: &[Running]| {
            let (mut room, mut value) = (free, 0.0);
            for (at, &bidder) in bidders.iter().enumerate() {
                match bidder {
                    Bidder::Running(_, staying) if left_out(at) => value += staying,
                    Bidder::Running(index, _) => room = room.plus(running[index].held()),
                    _ => {}
                }
            }
            let picks = knapsack.solve(room, |at| !left_out(at));
            let placed = |at: usize| {
                picks[at].is_some() || left_out(at) && matches!(bidders[at], Bidder::Running(..))
            };
            value += picks.iter().flatten().map(|item| item.value).sum::<f64>();
            (*dedicated || (0..bidders.len()).all(placed)).then_some((picks, value))
        };
        let unmoved = solve(&|at| matches!(bidders[at], Bidder::Running(..)), running);
        let to_beat = unmoved.as_ref().map_or(0.0, |(_, value)| value * (1.0 + 1e-14));
        let mut misfits = Vec::new();
        while misfits.len() < TRIES
            && let Some((picks, value)) = solve(&|at| misfits.contains(&at), running)
            && value > to_beat
        {
            let changes = |at: &usize| match bidders[*at] {
                Bidder::Running(index, _) => {
                    !misfits.contains(at)
                        && picks[*at].is_none_or(|item| item.index != running[index].job.chosen)
                }
                Bidder::Stopping(_) | Bidder::Waiting(_) => true,
            };
            let changed: Vec<usize> = (0..bidders.len()).filter(changes).collect();
            let leaver = |at: &usize| match bidders[*at] {
                Bidder::Running(index, _) | Bidder::Stopping(index) => Some(index),
                Bidder::Waiting(_) => None,
            };
            let leaving: Vec<usize> = changed.iter().filter_map(leaver).collect();
            // Sums of CPUs and memory do not show whether they are on the right nodes.
            let is_misfit = |at: &usize| {
                let job = match bidders[*at] {
                    Bidder::Running(index, _) | Bidder::Stopping(index) => &running[index].job,
                    Bidder::Waiting(index) => &waiting[index].job,
                };
                picks[*at].map(|item| job.demands[item.index]).is_some_and(
                    |Demand { nodes, each, .. }| {
                        let mut room = board.free(each);
                        let mut freed = leaving.iter().map(|&index| running[index].frees(each));
                        let enough = room >= nodes
                            || freed.any(|freed| {
                                room += freed;
                                room >= nodes
                            });
                        !enough || board.working(each) < nodes
                    },
                )
            };
            let Some(misfit) = changed.iter().copied().find(is_misfit) else {
                leaving.into_iter().for_each(|index| running[index].stops = true);
                return Some(picks);
            };
            misfits.push(misfit);
        }
        unmoved.map(|(picks, _)| picks)
    }

    /// Starts the waiting jobs that have won room and can have it now.
    fn start(
        &self,
        picks: &[Option<Item>],
        board: &mut Board,
        waiting: &mut [Waiting],
        running: &[Running],
    ) {
        let mut winners = Vec::new();
        for (bidder, pick) in self.bidders.iter().zip(picks) {
            if let (&Bidder::Waiting(index), Some(item)) = (bidder, pick) {
                waiting[index].job.chosen = item.index;
                winners.push(index);
            }
        }
        if let Some((index, _)) = self.overdue.filter(|_| self.dedicated) {
            let first = &mut waiting[index];
            if !winners.contains(&index) && first.job.stopping.is_some() {
                first.job.chosen = 0;
            }
            let yielding = running.iter().filter(|run| !self.has_precedence(&run.job, run.started));
            if !backfill::start(board, first, false) && reserve(board, first.job.demand(), yielding)
            {
                first.turn = Turn::Next;
            }
        }
        let mut all_start = true;
        for index in winners {
            if waiting[index].turn == Turn::Wait {
                all_start &= backfill::start(board, &mut waiting[index], self.priced.gaps);
            }
        }
        // A winner that waits for no stop has won room that is not on the right nodes.
        if !all_start && running.iter().all(|run| !run.stops) {
            let mut line = Line::of(waiting);
            for left in waiting.iter_mut().filter(|waiting| waiting.turn == Turn::Wait) {
                backfill::take_turn(board, left, &mut line, self.priced, self.priced.gaps);
            }
        }
    }
}

/// Keeps nodes for an overdue job, from when enough are free or can be freed by stops.
fn reserve<'a>(
    board: &mut Board,
    demand: &Demand,
    yielding: impl Iterator<Item = &'a Running>,
) -> bool {
    let stop = |run: &Running| Some((run.stoppable_at()?, run.frees(demand.each)));
    let mut stops: Vec<_> = yielding.filter_map(stop).collect();
    stops.sort_unstable();
    let mut room = board.free(demand.each);
    let enough = stops.into_iter().find(|(_, freed)| {
        room += freed;
        room >= demand.nodes
    });
    match enough
        .map(|(at, _)| at.max(board.now + 1))
        .filter(|&at| Some(at) < board.earliest(demand))
    {
        Some(at) => board.promise(Reservation { at, each: demand.each, spare: 0 }),
        None => return board.reserve(demand),
    }
    true
}
