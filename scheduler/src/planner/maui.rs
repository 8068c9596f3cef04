//! The Maui rule: a job waits with the shape of greatest weight ÷ (nodes × time), and backfilling
//! tries every shape by falling weight.

use super::{
    Waiting,
    backfill::{self, Line, Sizer},
    cheapest, sort,
};
use crate::board::{Board, Demand};

struct Maui;

pub fn plan(board: &mut Board, waiting: &mut [Waiting], dedicated: bool) {
    if dedicated {
        sort(waiting, |job| -job.accrued(board.now));
    }
    backfill::fill(board, waiting, &Maui, false);
}

impl Sizer for Maui {
    fn choose(&self, board: &mut Board, waiting: &mut Waiting, _: Line) -> usize {
        let demands = &waiting.job.demands;
        if board.reservation().is_some() {
            let startable =
                demands.iter().enumerate().filter(|(_, demand)| board.can_start(demand));
            let preferred = startable.max_by(|(_, a), (_, b)| {
                a.weight.total_cmp(&b.weight).then(b.time.total_cmp(&a.time))
            });
            if let Some((index, _)) = preferred {
                return index;
            }
        }
        let area = |demand: &Demand| match board.could_ever_run(demand) {
            true => f64::from(demand.nodes) * demand.time / demand.weight,
            false => f64::INFINITY,
        };
        cheapest(demands.iter().map(area)).unwrap_or(0)
    }
}
