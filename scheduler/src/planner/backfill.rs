//! EASY backfilling: jobs start in order, and later ones only where they do not delay the first that
//! must wait. On a shared queue this foretells what the batch system will do with the sizes chosen.

use super::{Place, Turn, Waiting};
use crate::board::{Board, Demand};

/// The jobs that wait in front of one, and behind it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Line {
    /// In node-seconds.
    pub work_ahead: f64,
    pub behind: usize,
    /// The seconds for which the job itself has waited.
    pub waited: u64,
}

impl Line {
    /// As it is before the first of these jobs takes its turn.
    pub(super) fn of(queue: &[Waiting]) -> Self {
        Self { work_ahead: 0.0, behind: queue.len(), waited: 0 }
    }
}

pub trait Sizer {
    /// The index of the demand that a job with several should start or wait with.
    fn choose(&self, board: &mut Board, waiting: &mut Waiting, line: Line) -> usize;
}

/// With `gaps`, a job that can be stopped may run until the reservation falls due.
pub fn fill(board: &mut Board, queue: &mut [Waiting], sizer: &impl Sizer, gaps: bool) {
    let mut line = Line::of(queue);
    queue.iter_mut().for_each(|waiting| take_turn(board, waiting, &mut line, sizer, gaps));
}

#[inline]
pub fn take_turn(
    board: &mut Board,
    waiting: &mut Waiting,
    line: &mut Line,
    sizer: &impl Sizer,
    gaps: bool,
) {
    line.behind -= 1;
    if waiting.job.demands.len() > 1 && waiting.place != Place::Foreign {
        waiting.job.chosen =
            sizer.choose(board, waiting, Line { waited: waiting.job.waited(board.now), ..*line });
    }
    if !start(board, waiting, gaps) {
        let demand = waiting.job.demand();
        line.work_ahead += demand.work();
        waiting.turn = if board.reserve(demand) { Turn::Next } else { Turn::Wait };
    }
}

/// Starts a job at its chosen size, if the board allows.
#[inline]
pub fn start(board: &mut Board, waiting: &mut Waiting, gaps: bool) -> bool {
    let demand = waiting.job.demand();
    if board.try_start(demand) {
        waiting.turn = Turn::Start;
        return true;
    }
    let stopping = waiting.job.stopping.filter(|_| gaps);
    let Some((stopping, reservation)) = stopping.zip(board.reservation()) else { return false };
    let piece =
        Demand { limit: (reservation.at - board.now).saturating_sub(stopping.lead), ..*demand };
    let fits =
        stopping.shortest_gap.is_some_and(|least| piece.limit >= least) && board.try_start(&piece);
    if fits {
        waiting.turn = Turn::StartFor(piece.limit);
    }
    fits
}
