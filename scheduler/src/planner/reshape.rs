//! Reshaping: sharing the cluster out afresh among the waiting jobs and those that can be stopped.
//!
//! A knapsack picks the sizes of greatest total [`Worth`]. A running job that gets another size, or
//! none, is stopped at a checkpoint and planned again as a waiting job.
//!
//! On a shared queue a stopped job goes to the back. So there, jobs are stopped only if everything
//! that runs or waits will then have room.

use super::{
    Place, Running, Turn, Waiting,
    backfill::{self, Line, Sizer},
    knapsack::{Item, Knapsack},
    priced::Priced,
    worth::Worth,
};
use crate::{
    board::{Board, Demand, Reservation},
    nodes::{Amount, NodeGroup, Room},
};

/// Waiting jobs bid until their narrowest sizes would fill the cluster this many times.
const DEPTH: f64 = 2.0;
/// On a shared queue, the value of running at all. It outweighs that of any speed.
const PRESENCE: f64 = 1e9;
/// How many jobs may be found not to fit the actual nodes before a pass gives up on stopping any.
const TRIES: usize = 4;

/// By its index among the waiting or the running jobs.
#[derive(Clone, Copy)]
enum Bidder {
    Waiting(usize),
    /// It has been told to stop already.
    Stopping(usize),
    /// With the value of leaving it alone.
    Running(usize, f64),
}

/// What each bidder has won.
type Picks = [Option<Item>];

struct Auction<'a> {
    priced: &'a Priced,
    dedicated: bool,
    worth: Worth,
    /// What is free, or will be once the stops under way are over.
    free: Amount,
    /// The nodes that stops could free.
    loose: u32,
    /// The first overdue job that waits.
    overdue: Option<usize>,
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
    let mut auction = Auction::new(priced, dedicated, board, waiting, running);
    auction.enter_running(board, running);
    if !auction.enter_waiting(board, waiting) && !dedicated {
        return false;
    }
    let Some(picks) = auction.settle(board, waiting, running) else { return false };
    auction.start(&picks, board, waiting, running);
    true
}

impl<'a> Auction<'a> {
    fn new(
        priced: &'a Priced,
        dedicated: bool,
        board: &mut Board,
        waiting: &[Waiting],
        running: &[Running],
    ) -> Self {
        let total = |room: fn(&NodeGroup) -> Room| {
            let up = board.nodes().groups().iter().filter(|group| group.up);
            up.map(|group| Amount::of(group.count, room(group)))
                .fold(Amount::default(), Amount::plus)
        };
        let (now, whole, free) = (board.now, total(|group| group.whole), total(|group| group.free));
        let overdue = waiting.iter().position(|it| {
            !it.starts() && it.job.is_overdue(now) && board.could_ever_run(it.job.narrowest())
        });
        let mut worth = Worth::new(now, whole, priced.crowd.usual, waiting, running);
        worth.first_overdue = overdue.map(|index| waiting[index].job.arrived);
        Self {
            priced,
            dedicated,
            worth,
            free: running
                .iter()
                .filter(|run| run.stops)
                .map(Running::held)
                .fold(free, Amount::plus),
            loose: running
                .iter()
                .filter(|run| run.is_loose(now))
                .map(|run| run.job.demand().nodes)
                .sum(),
            overdue,
            knapsack: Knapsack::default(),
            bidders: Vec::new(),
        }
    }

    fn presence(&self) -> f64 {
        if self.dedicated { 0.0 } else { PRESENCE }
    }

    fn enter(&mut self, bidder: Bidder, mut items: Vec<Item>) {
        items.iter_mut().for_each(|item| item.value += self.presence());
        self.knapsack.enter(items);
        self.bidders.push(bidder);
    }

    fn is_in_reach(&self, board: &mut Board, demand: &Demand) -> bool {
        board.could_ever_run(demand) && demand.nodes <= board.free(demand.each) + self.loose
    }

    fn enter_running(&mut self, board: &mut Board, running: &[Running]) {
        let now = board.now;
        for (index, run) in running.iter().enumerate().filter(|(_, run)| run.is_loose(now)) {
            let job = &run.job;
            let mut items = self.worth.items(job, (!run.stops).then_some(run.started));
            let staying = items[job.chosen].value + self.presence();
            items.retain(|item| {
                item.index <= job.chosen || self.is_in_reach(board, &job.demands[item.index])
            });
            self.enter(
                if run.stops { Bidder::Stopping(index) } else { Bidder::Running(index, staying) },
                items,
            );
        }
    }

    /// True if every one of them has entered.
    fn enter_waiting(&mut self, board: &mut Board, waiting: &mut [Waiting]) -> bool {
        let (mut line, mut asked, mut all) = (Line::of(waiting), 0.0, true);
        for (index, waiting) in waiting.iter_mut().enumerate().filter(|(_, it)| !it.starts()) {
            (line.behind, line.waited) = (line.behind - 1, waiting.job.waited(board.now));
            // One that cannot be stopped keeps its size for life, so the present is no guide to it.
            let locked = waiting.job.stopping.is_none();
            if locked && waiting.place != Place::Foreign {
                waiting.job.chosen = self.priced.choose(board, waiting, line);
            }
            let job = &waiting.job;
            let mut items = self.worth.items(job, None);
            items.retain(|item| {
                (!locked || item.index == job.chosen)
                    && self.is_in_reach(board, &job.demands[item.index])
            });
            let Some(narrowest) = items.first() else {
                all = false;
                continue;
            };
            asked += narrowest.share;
            self.enter(Bidder::Waiting(index), items);
            if asked > DEPTH {
                return false;
            }
        }
        all
    }

    /// The picks and their value, if the bidders that are `left_out` stay as they are. On a shared
    /// queue it is `None` unless every job then runs.
    fn solve(
        &mut self,
        running: &[Running],
        left_out: impl Fn(usize, Bidder) -> bool,
    ) -> Option<(Vec<Option<Item>>, f64)> {
        let (mut room, mut value, mut placed) = (self.free, 0.0, 0);
        for (at, &bidder) in self.bidders.iter().enumerate() {
            match bidder {
                Bidder::Running(_, staying) if left_out(at, bidder) => {
                    (value, placed) = (value + staying, placed + 1)
                }
                Bidder::Running(index, _) => room = room.plus(running[index].held()),
                Bidder::Waiting(_) | Bidder::Stopping(_) => {}
            }
        }
        let picks = self.knapsack.solve(room, |at| !left_out(at, self.bidders[at]));
        value += picks.iter().flatten().map(|item| item.value).sum::<f64>();
        placed += picks.iter().flatten().count();
        (self.dedicated || placed == self.bidders.len()).then_some((picks, value))
    }

    /// Picks the sizes, and marks the jobs that must stop for them.
    fn settle(
        &mut self,
        board: &mut Board,
        waiting: &[Waiting],
        running: &mut [Running],
    ) -> Option<Vec<Option<Item>>> {
        let unmoved = self.solve(running, |_, bidder| matches!(bidder, Bidder::Running(..)));
        // The same picks, summed in another order, must not pass for better ones.
        let to_beat = unmoved.as_ref().map_or(0.0, |(_, value)| value * (1.0 + 1e-14));
        let mut misfits = Vec::new();
        while misfits.len() < TRIES
            && let Some((picks, value)) = self.solve(running, |at, _| misfits.contains(&at))
            && value > to_beat
        {
            // The running jobs that would stop, and the bidders that would need nodes.
            let (mut leaving, mut coming) = (Vec::new(), Vec::new());
            for (at, (&bidder, pick)) in self.bidders.iter().zip(&picks).enumerate() {
                let stays = |index: usize| {
                    misfits.contains(&at)
                        || pick.is_some_and(|item| item.index == running[index].job.chosen)
                };
                let job = match bidder {
                    Bidder::Running(index, _) if stays(index) => continue,
                    Bidder::Running(index, _) | Bidder::Stopping(index) => {
                        leaving.push(index);
                        &running[index].job
                    }
                    Bidder::Waiting(index) => &waiting[index].job,
                };
                coming.extend(pick.map(|item| (at, job.demands[item.index])));
            }
            // Sums of CPUs and memory do not show whether they are on the right nodes.
            let misfit = coming.into_iter().find(|(_, demand)| {
                let mut freed = leaving.iter().map(|&index| running[index].frees(demand.each));
                let short = demand.nodes.saturating_sub(board.free(demand.each));
                freed
                    .try_fold(short, |short, freed| short.checked_sub(freed))
                    .is_some_and(|short| short > 0)
            });
            let Some((at, _)) = misfit else {
                leaving.into_iter().for_each(|index| running[index].stops = true);
                return Some(picks);
            };
            misfits.push(at);
        }
        unmoved.map(|(picks, _)| picks)
    }

    /// Starts the waiting jobs that have won room and can have it now.
    fn start(
        &self,
        picks: &Picks,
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
        if let Some(index) = self.overdue.filter(|_| self.dedicated) {
            let first = &mut waiting[index];
            if !winners.contains(&index) && first.job.stopping.is_some() {
                first.job.chosen = 0;
            }
            let yielding =
                running.iter().filter(|run| !self.worth.has_precedence(&run.job, run.started));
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
