//! A model of a batch system's own scheduler. It shares no code with the planners, so that it can
//! stand as their baseline.

use crate::planner::{Place, Turn, Waiting};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BatchRule {
    /// First come, first served.
    Fcfs,
    /// The same, but later jobs start if they do not delay the first that waits.
    Easy,
    /// EASY with Slurm's `-N min-max`: a job takes as many nodes as it can get, under one time limit.
    MinMax,
}

/// Marks the queued jobs that start now. `ends` has the limit and size of each running job.
pub fn schedule(
    rule: BatchRule,
    now: u64,
    mut free: u32,
    queue: &mut [Waiting],
    ends: impl Iterator<Item = (u64, u32)> + Clone,
) {
    // When the first waiting job can start, and the nodes that it will leave over.
    let mut shadow: Option<(u64, u32)> = None;
    let mut started = Vec::new();
    for waiting in queue.iter_mut().filter(|waiting| waiting.place != Place::Held) {
        let job = &mut waiting.job;
        let ranged = rule == BatchRule::MinMax;
        let sizes = if ranged { 0..job.demands.len() } else { job.chosen..job.chosen + 1 };
        let (least, until) = (job.demands[sizes.start].nodes, now + job.demands[sizes.start].limit);
        let room = match shadow {
            Some((at, extra)) if until > at => free.min(extra),
            _ => free,
        };
        waiting.turn = Turn::Wait;
        if let Some(size) = sizes.rev().find(|&size| job.demands[size].nodes <= room) {
            let nodes = job.demands[size].nodes;
            (job.chosen, waiting.turn, free) = (size, Turn::Start, free - nodes);
            match &mut shadow {
                Some((at, extra)) if until > *at => *extra -= nodes,
                Some(_) => {}
                None => started.push((until, nodes)),
            }
        } else if shadow.is_none() {
            waiting.turn = Turn::Next;
            if rule != BatchRule::Fcfs && free > 0 {
                started.extend(ends.clone());
                shadow = Some(first_room(&mut started, free, least));
                continue;
            }
            return;
        }
        if free == 0 && shadow.is_some() {
            return;
        }
    }
}

fn first_room(ends: &mut [(u64, u32)], mut free: u32, need: u32) -> (u64, u32) {
    ends.sort_by_key(|end| end.0);
    let mut at = 0;
    for &(until, nodes) in ends.iter() {
        if free >= need && until > at {
            break;
        }
        (at, free) = (until, free + nodes);
    }
    (at, free - need)
}
