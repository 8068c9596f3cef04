//! Moldable planning by shelves, after Polyakov et al.
//!
//! A trial draws a shape for each job and packs the jobs, longest first, into the first shelf with
//! room. Of the best trial's shelves, the one with the least length for its penalties starts. A
//! *full* plan is made when none of our jobs runs, and its longest job fixes the time of the next.
//! Until then, *partial* plans fill freed nodes with shapes that end sooner.

use super::{
    Place, Running, Turn, Waiting,
    backfill::{self, Line, Sizer},
    sort,
};
use crate::board::{Board, Demand};
use decent_model::Scheduling;
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

/// A trial takes this many jobs for each free node, within these bounds. Those that have run up the
/// most penalty go first, and the rest could only fill later shelves.
const JOBS_PER_NODE: usize = 2;
const JOBS_IN_TRIAL: (usize, usize) = (16, 256);

pub struct Shelves {
    /// T*: when the next full plan is due.
    horizon: Option<u64>,
    random: Xoshiro256PlusPlus,
}

impl Default for Shelves {
    fn default() -> Self {
        Self { horizon: None, random: Xoshiro256PlusPlus::seed_from_u64(0) }
    }
}

/// A job in a plan.
struct Entrant {
    index: usize,
    /// The shapes that the plan allows, the least short of the job's greatest weight first.
    shapes: Vec<Shape>,
}

#[derive(Clone, Copy)]
struct Shape {
    demand: usize,
    nodes: u32,
    time: f64,
    /// One minus its weight over the job's greatest.
    shortfall: f64,
}

/// A job's index in the queue, its shape, and its shelf.
type Placed = (usize, Shape, usize);

/// Keeps the sizes that a plan has given.
struct Planned;

impl Sizer for Planned {
    fn choose(&self, board: &mut Board, waiting: &mut Waiting, _: Line) -> usize {
        let job = &waiting.job;
        let mut works = |demand: &Demand| board.could_ever_run(demand);
        let other = (!works(job.demand())).then(|| job.demands.iter().position(works));
        other.flatten().unwrap_or(job.chosen)
    }
}

impl Shelves {
    pub fn plan(
        &mut self,
        settings: &Scheduling,
        board: &mut Board,
        waiting: &mut [Waiting],
        running: &[Running],
    ) {
        if settings.is_dedicated() {
            return self.release(settings, board, waiting, running);
        }
        // The batch system chooses the order, so all that a plan gives is the sizes of new jobs.
        let first_new = waiting.partition_point(|waiting| waiting.place != Place::Held);
        let width = board.nodes().count(|group| group.up);
        for new in waiting[first_new..].chunks_mut(JOBS_IN_TRIAL.1) {
            let entrants = entrants(settings, board, new, usize::MAX, Board::could_ever_run);
            for (index, shape, _) in self.best_trial(settings, &entrants, width) {
                new[index].job.chosen = shape.demand;
            }
        }
        backfill::fill(board, waiting, &Planned, false);
    }

    fn release(
        &mut self,
        settings: &Scheduling,
        board: &mut Board,
        waiting: &mut [Waiting],
        running: &[Running],
    ) {
        let now = board.now;
        sort(waiting, |job| -job.accrued(now));
        let first_held = waiting.partition_point(|waiting| waiting.place != Place::Held);
        let (queued, held) = waiting.split_at_mut(first_held);
        backfill::fill(board, queued, &Planned, false);
        held.iter_mut().for_each(|waiting| waiting.turn = Turn::Wait);

        let ours = queued.iter().filter(|it| it.place == Place::Queued && it.starts());
        let ends = ours.map(|it| now + it.job.demand().limit);
        let last_end = ends.chain(running.iter().map(|run| run.until)).max();
        self.horizon = last_end.map(|end| self.horizon.unwrap_or(end));
        // Other people's jobs would never let the cluster empty for a wide job.
        if last_end.is_none()
            && let Some(first) = held.first_mut().filter(|it| it.job.is_overdue(now))
            && !first.job.demands.iter().any(|demand| board.can_start(demand))
        {
            first.job.chosen = Planned.choose(board, first, Line::default());
            first.turn = if board.reserve(first.job.demand()) { Turn::Next } else { Turn::Wait };
        }
        loop {
            let (horizon, width) =
                (self.horizon, board.nodes().count(|group| group.up && group.free.cpus > 0));
            if width < horizon.and(settings.partial_plan_at).unwrap_or(1) {
                return;
            }
            let allowed = |board: &mut Board, demand: &Demand| {
                horizon.is_none_or(|horizon| now + demand.limit <= horizon)
                    && board.can_start(demand)
            };
            let depth = (JOBS_PER_NODE * width as usize).clamp(JOBS_IN_TRIAL.0, JOBS_IN_TRIAL.1);
            let entrants = entrants(settings, board, held, depth, allowed);
            let plan = self.best_trial(settings, &entrants, width);
            // For each shelf, its longest time and its jobs' penalties.
            let mut shelves = Vec::<(f64, f64)>::new();
            for &(index, shape, shelf) in &plan {
                shelves.resize(shelves.len().max(shelf + 1), (shape.time, 0.0));
                shelves[shelf].1 += held[index].job.accrued(now);
            }
            let Some(first) = super::cheapest(shelves.iter().map(|(time, owed)| time / owed))
            else {
                return;
            };
            for (index, shape, _) in plan.into_iter().filter(|placed| placed.2 == first) {
                held[index].job.chosen = shape.demand;
                if backfill::start(board, &mut held[index], false) && horizon.is_none() {
                    self.horizon = self.horizon.max(Some(now + held[index].job.demand().limit));
                }
            }
        }
    }

    /// The trial whose shelves are shortest in sum, with its jobs by falling time.
    fn best_trial(
        &mut self,
        settings: &Scheduling,
        entrants: &[Entrant],
        width: u32,
    ) -> Vec<Placed> {
        let (mut best, mut least) = (Vec::new(), f64::INFINITY);
        let (mut trial, mut rooms, mut fruitless) = (Vec::new(), Vec::new(), 0);
        let has_choice = entrants.iter().any(|entrant| entrant.shapes.len() > 1);
        while fruitless < settings.trials.unwrap_or(20) {
            self.draw(settings, entrants, &mut trial);
            let length = pack(&mut trial, width, &mut rooms);
            fruitless += 1;
            if length < least {
                (least, fruitless) = (length, 0);
                std::mem::swap(&mut best, &mut trial);
            }
            if !has_choice {
                break;
            }
        }
        best
    }

    /// Draws shapes whose shortfalls in weight stay within what the floor allows.
    fn draw(&mut self, settings: &Scheduling, entrants: &[Entrant], trial: &mut Vec<Placed>) {
        let least: f64 = entrants.iter().map(|entrant| entrant.shapes[0].shortfall).sum();
        let mut slack = (allowance(settings) * entrants.len() as f64 - least).max(0.0);
        // Whoever draws first has the most slack, so that is left to chance too.
        let (last, first) = entrants.split_at(self.random.random_range(0..=entrants.len()));
        trial.clear();
        for Entrant { index, shapes } in first.iter().chain(last) {
            let extra = |shape: &Shape| shape.shortfall - shapes[0].shortfall;
            let affordable = shapes.partition_point(|shape| extra(shape) <= slack);
            let shape = shapes[self.random.random_range(0..affordable)];
            slack -= extra(&shape);
            trial.push((*index, shape, 0));
        }
    }
}

/// The shortfall in weight that the floor allows each job, on average.
fn allowance(settings: &Scheduling) -> f64 {
    1.0 - f64::from(settings.weight_floor.unwrap_or(75)) / 100.0 + 1e-9
}

/// The first jobs that have an allowed shape, and can join without breaking the floor or are overdue.
fn entrants(
    settings: &Scheduling,
    board: &mut Board,
    queue: &[Waiting],
    most: usize,
    allowed: impl Fn(&mut Board, &Demand) -> bool,
) -> Vec<Entrant> {
    let (mut entrants, mut slack) = (Vec::new(), 0.0);
    for (index, Waiting { job, .. }) in queue.iter().enumerate().filter(|(_, it)| !it.starts()) {
        let demands = || job.demands.iter();
        let mut shapes = Vec::new();
        for (demand, it) in demands().enumerate() {
            if !allowed(board, it) {
                continue;
            }
            let greatest = demands()
                .filter(|it| board.could_ever_run(it))
                .map(|it| it.weight)
                .fold(0.0, f64::max);
            let shortfall = 1.0 - it.weight / greatest;
            shapes.push(Shape { demand, nodes: it.nodes, time: it.time, shortfall });
        }
        shapes.sort_by(|a, b| a.shortfall.total_cmp(&b.shortfall));
        let Some(best) = shapes.first() else { continue };
        if slack + allowance(settings) >= best.shortfall || job.is_overdue(board.now) {
            slack = f64::max(slack + allowance(settings) - best.shortfall, 0.0);
            entrants.push(Entrant { index, shapes });
            if entrants.len() == most {
                break;
            }
        }
    }
    entrants
}

/// First fit by decreasing height. Returns the sum of the shelves' longest times.
fn pack(trial: &mut [Placed], width: u32, rooms: &mut Vec<u32>) -> f64 {
    trial.sort_unstable_by(|a, b| b.1.time.total_cmp(&a.1.time).then(a.0.cmp(&b.0)));
    rooms.clear();
    let mut length = 0.0;
    for (_, shape, shelf) in trial {
        *shelf = rooms.iter().position(|&room| room >= shape.nodes).unwrap_or_else(|| {
            rooms.push(width);
            length += shape.time;
            rooms.len() - 1
        });
        rooms[*shelf] -= shape.nodes;
    }
    length
}
