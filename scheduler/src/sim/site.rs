//! One simulated cluster: its queue, its running jobs, its batch system and its agent.

use super::{BatchRule, Planning, Setup, batch};
use crate::{
    board::{Board, Demand},
    load::Load,
    nodes::{NodeGroup, Nodes, Room},
    planner::{Job, Place, Planner, Running, Scene, Turn, Waiting},
    unseen,
};

/// Logs count processors or nodes, and a job has whichever it is to itself.
pub const NODE: Room = Room { cpus: 1, memory: 0, gpus: 0 };

pub struct Site {
    pub nodes: u32,
    pub free: u32,
    pub speed: u32,
    pub waiting: Vec<Waiting>,
    /// Ours, and other people's. Each is in order of `until`.
    running: [Vec<Running>; 2],
    planning: Planning,
    planner: Planner,
    hidden: bool,
    /// The batch system gets to act on the end of someone else's job before the agent hears of it.
    /// One of ours keeps its nodes until the agent has planned for them.
    freed_by_others: bool,
}

/// What a site has done with a job.
pub enum Act {
    /// With the seconds after which it must have stopped, if it runs in a gap.
    Started {
        id: usize,
        size: u32,
        gap: Option<u64>,
    },
    Stopping {
        id: usize,
    },
}

impl Site {
    pub fn new(nodes: u32, speed: u32, setup: &Setup) -> Self {
        let mut planner = Planner::new(match setup.planning {
            Planning::Agent(settings) => settings,
            Planning::Batch(_) => Default::default(),
        });

        planner.settings.reshape = Some(setup.stopping().is_some());
        let (planning, hidden) = (setup.planning, setup.others_hidden);
        let (waiting, running, freed_by_others) = Default::default();
        Self {
            nodes,
            free: nodes,
            speed,
            waiting,
            running,
            planning,
            planner,
            hidden,
            freed_by_others,
        }
    }

    pub fn enqueue(&mut self, job: Job, ours: bool) {
        let place = match self.planning {
            _ if !ours => Place::Foreign,
            Planning::Agent(_) => Place::Held,
            Planning::Batch(_) => Place::Queued,
        };
        self.waiting.push(Waiting::new(job, place));
    }

    pub fn withdraw(&mut self, id: usize) {
        self.waiting.retain(|waiting| waiting.job.id != id);
    }

    pub fn release(&mut self, id: usize, ours: bool) -> Option<Job> {
        let running = &mut self.running[usize::from(!ours)];
        let run = running.remove(running.iter().position(|run| run.job.id == id)?);
        self.free += run.job.demand().nodes;
        self.freed_by_others |= !ours;
        Some(run.job)
    }

    /// The nodes, and the number of other people's running jobs, as the agent sees them.
    fn survey(&self, now: u64) -> (Nodes, u32) {
        let [ours, others] = &self.running;
        let nodes = |run: &Running| run.job.demand().nodes;
        let busy = |run: &Running| NodeGroup::busy(nodes(run), NODE, run.until);
        let known = std::iter::once(NodeGroup::idle(self.free, NODE)).chain(ours.iter().map(busy));
        if !self.hidden {
            return (known.chain(others.iter().map(busy)).collect(), others.len() as u32);
        }
        let held = others.iter().map(nodes).sum();
        let unknown = NodeGroup::busy(held, NODE, now + unseen::RUN_LEFT);
        (known.chain([unknown]).collect(), unseen::running(held))
    }

    /// Slurm shows that it is keeping nodes for a job, even for one that it hides. If hidden jobs fill
    /// the cluster there is no telling, and the agent assumes so.
    fn has_hidden_queue(&self) -> bool {
        let kept_for_others = |it: &Waiting| it.place == Place::Foreign && it.turn == Turn::Next;
        let is_full = self.free == 0 && !self.running[1].is_empty();
        self.hidden && (is_full || self.waiting.iter().any(kept_for_others))
    }

    /// What a neighbour would hear now.
    pub fn load(&self, now: u64) -> Load {
        let (nodes, others_running) = self.survey(now);
        let mut board = Board::new(now, nodes, None);
        let shown = |waiting: &&Waiting| !self.hidden || waiting.place != Place::Foreign;
        let waiting = self.waiting.iter().filter(shown);
        if self.has_hidden_queue() {
            board.reserve(&unseen::queue(board.nodes()));
        } else if let Some(next) = waiting.clone().find(|waiting| waiting.turn == Turn::Next) {
            board.reserve(next.job.demand());
        }
        let load = self.planner.load(board, waiting, self.running[0].len() as u32 + others_running);
        Load { speed: Some(self.speed), ..load }
    }

    /// Lets the batch system and the agent act on whatever has changed.
    pub fn schedule(&mut self, now: u64, acts: &mut Vec<Act>) {
        match self.planning {
            Planning::Batch(rule) => {
                self.run_batch(rule, now, acts);
                let running: usize = self.running.iter().map(Vec::len).sum();
                self.planner.observe(now, self.waiting.len() + running);
            }
            Planning::Agent(settings) if settings.is_dedicated() => {
                self.plan(now, acts);
                self.start_marked(now, acts);
            }
            Planning::Agent(_) => {
                if std::mem::take(&mut self.freed_by_others) {
                    self.run_batch(BatchRule::Easy, now, acts);
                }
                self.plan(now, acts);
                self.submit();
                self.run_batch(BatchRule::Easy, now, acts);
            }
        }
    }

    fn plan(&mut self, now: u64, acts: &mut Vec<Act>) {
        let ((nodes, others_running), hidden_queue) = (self.survey(now), self.has_hidden_queue());
        let stopping = |run: &&Running| run.stops;
        let told: Vec<usize> =
            self.running[0].iter().filter(stopping).map(|run| run.job.id).collect();
        let mut pass = |waiting: &mut [Waiting]| {
            let running = &mut self.running[0][..];
            self.planner.pass(Scene {
                now,
                nodes: nodes.clone(),
                waiting,
                running,
                others_running,
                hidden_queue,
                backfills: true,
            });
        };
        if self.hidden {
            let ours = |waiting: &Waiting| waiting.place != Place::Foreign;
            let mut shown: Vec<Waiting> =
                self.waiting.iter().filter(|it| ours(it)).cloned().collect();
            pass(&mut shown);
            self.waiting
                .iter_mut()
                .filter(|it| ours(it))
                .zip(shown)
                .for_each(|(slot, it)| *slot = it);
        } else {
            pass(&mut self.waiting);
        }
        let newly =
            self.running[0].iter().filter(stopping).filter(|run| !told.contains(&run.job.id));
        acts.extend(newly.map(|run| Act::Stopping { id: run.job.id }));
    }

    /// Hands the agent's jobs to the batch system, with a shorter limit for one that fills a gap.
    fn submit(&mut self) {
        for waiting in &mut self.waiting {
            if waiting.place == Place::Held {
                waiting.place = Place::Queued;
            }
            if let Turn::StartFor(limit) = std::mem::replace(&mut waiting.turn, Turn::Wait) {
                let cut = |demand: &Demand| Demand { limit: limit.min(demand.limit), ..*demand };
                waiting.job.demands = waiting.job.demands.iter().map(cut).collect();
            }
        }
    }

    fn run_batch(&mut self, rule: BatchRule, now: u64, acts: &mut Vec<Act>) {
        let ends = self.running.iter().flatten().map(|run| (run.until, run.job.demand().nodes));
        batch::schedule(rule, now, self.free, &mut self.waiting, ends);
        self.start_marked(now, acts);
    }

    fn start_marked(&mut self, now: u64, acts: &mut Vec<Act>) {
        let ranged = matches!(self.planning, Planning::Batch(BatchRule::MinMax));
        for Waiting { job, place, turn, .. } in self.waiting.extract_if(.., |it| it.starts()) {
            let (size, time) = (job.demand().nodes, job.demand().time);
            let limit = match turn {
                Turn::StartFor(limit) => limit,
                _ => job.demands[if ranged { 0 } else { job.chosen }].limit,
            };
            acts.push(Act::Started {
                id: job.id,
                size,
                gap: ((limit as f64) < time).then_some(limit),
            });
            self.free -= size;
            let (running, until) =
                (&mut self.running[usize::from(place == Place::Foreign)], now + limit);
            let run = Running { job, started: now, until, beside: Room::default(), stops: false };
            running.insert(running.partition_point(|run| run.until <= until), run);
        }
    }
}
