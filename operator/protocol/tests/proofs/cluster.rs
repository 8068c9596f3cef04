//! One simulated cluster: an agent's process and disk, a batch system, and allocations whose
//! sidecars and nodes hold the production [`Gate`].

use crate::checker::{AttemptName, Checker};
use decent_model::*;
use decent_protocol::{
    ending::Facts,
    gate::Gate,
    hosted::{
        Advice, BatchState, Cluster as View, Done, Entry, Hosted, Parcel, Standing, Task, Want,
    },
    lease::{Moment, Now},
    spool::{Answer, SidecarState},
};
use decent_scheduler::{fit::Size, piece::Piece, plan::Plan};
use std::{collections::BTreeMap, time::Duration};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cluster {
    pub journal: BTreeMap<u32, Entry>,
    /// What the agent's process holds, by placement.
    pub held: BTreeMap<u32, Held>,
    pub allocations: BTreeMap<AttemptName, Allocation>,
    /// Counts the tasks that the agent has started, so that a reply reaches only the one that asked.
    pub lives: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Held {
    pub hosted: Hosted,
    pub life: u32,
    pub task: Option<Task>,
    pub parcel: Option<Parcel>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Allocation {
    /// `None` while the batch system does not list it.
    pub listed: Option<BatchState>,
    pub on_hold: bool,
    pub started: bool,
    /// Its processes are there, whatever the batch system thinks.
    pub alive: bool,
    pub launched: bool,
    pub work: u32,
    /// The plan that the batch system has.
    pub revision: u32,
    generations: u32,
    asked: Option<Moment>,
    head: Gate,
    node: Gate,
    /// Each file as it was written, and as the other side sees it so far.
    pub state: [SidecarState; 2],
    pub answer: [Answer; 2],
}

/// A planner that submits at once and, while it is `restless`, resizes and reshapes all that it can.
struct Planner {
    restless: bool,
}

impl View for Planner {
    fn advice(&self, want: &Want) -> Option<Advice> {
        let (walltime, margin) = (Duration::from_secs(86_400), Duration::ZERO);
        let size =
            Size { nodes: 1, tasks: 1, cpus_per_task: 1, memory: 0, gpus: 0, walltime, weight: 1 };
        let piece = Piece { run: walltime, limit: walltime, margin, last: false };
        let plan = Plan { size, piece, why: String::new(), can_shrink: false };
        match want.standing {
            Standing::Ready { .. } => Some(Advice::Submit(plan)),
            Standing::Queued { .. } if self.restless => Some(Advice::Resize(plan)),
            Standing::Running { .. } if self.restless => Some(Advice::Reshape),
            _ => None,
        }
    }

    fn spool_delay(&self) -> Duration {
        Duration::from_secs(3)
    }
}

/// Stands for files: the count holds the work done, and the size the attempt that wrote them.
fn snapshot((placement, run): AttemptName, work: u32) -> Snapshot {
    Snapshot {
        manifest: Digest::of(b""),
        files: work,
        bytes: u64::from(placement) << 32 | u64::from(run),
    }
}

impl Cluster {
    pub fn hold(&mut self, number: u32, hosted: Hosted) {
        self.lives += 1;
        self.held.insert(number, Held { hosted, life: self.lives, task: None, parcel: None });
    }

    pub fn restart_agent(&mut self, now: Moment) {
        self.held.clear();
        for (number, entry) in self.journal.clone() {
            self.hold(number, Hosted::recovered(entry, now));
        }
    }

    /// One turn of the agent's loop for each placement: decide, journal, and only then answer.
    pub fn think(&mut self, now: Now, restless: bool) {
        for (&number, held) in &mut self.held {
            let run = held.hosted.entry().run.as_ref().map(|run| run.attempt.run);
            if let Some((run, allocation)) =
                run.and_then(|run| Some((run, self.allocations.get(&(number, run))?)))
                && allocation.state[1].request > 0
            {
                held.hosted.sidecar_said(run, allocation.state[1].clone());
            }
            held.task = held.hosted.next(&Planner { restless }, now).or(held.task);
            held.parcel = held.hosted.parcel(false, now.mono).or(held.parcel.take());
            let entry = held.hosted.entry();
            if entry.is_binding() && self.journal.get(&number) != Some(entry) {
                self.journal.insert(number, entry.clone());
            }
            if let Some((run, answer)) = held.hosted.answer(now.mono)
                && let Some(allocation) = self.allocations.get_mut(&(number, run))
            {
                allocation.answer[0] = answer;
            }
        }
    }

    /// Carries out a placement's task. With `garbled`, the agent hears that it failed all the same.
    pub fn work(&mut self, number: u32, garbled: bool, now: Moment) {
        let Some((task, held)) =
            self.held.get_mut(&number).and_then(|held| Some((held.task.take()?, held)))
        else {
            return;
        };
        let entry = held.hosted.entry();
        let name = (number, entry.run.as_ref().map_or(0, |run| run.attempt.run));
        let done = match task {
            Task::Fetch => Done::Ok,
            Task::Submit => {
                let work =
                    entry.checkpoint.as_ref().map_or(0, |generation| generation.snapshot.files);
                assert!(
                    self.allocations
                        .insert(name, Allocation::queued(work, entry.generations))
                        .is_none(),
                    "{name:?} was submitted twice"
                );
                Done::Submitted { native_id: "1".into() }
            }
            Task::Resize => {
                let wanted = entry.run.as_ref().map_or(0, |run| run.revision + 1);
                match self.allocations.get_mut(&name) {
                    Some(allocation) if !allocation.started || allocation.revision == wanted => {
                        allocation.revision = wanted;
                        Done::Resized
                    }
                    _ => Done::Ok,
                }
            }
            Task::Hold => {
                match self.allocations.get_mut(&name).filter(|allocation| !allocation.started) {
                    Some(allocation) => {
                        allocation.on_hold = true;
                        Done::Held
                    }
                    None => Done::Ok,
                }
            }
            Task::Dismiss { cancel } => {
                if let Some(allocation) = self.allocations.get_mut(&name) {
                    allocation.answer[0] = Answer::stop();
                    if cancel && allocation.listed == Some(BatchState::Live) {
                        (allocation.listed, allocation.alive) =
                            (Some(BatchState::Ended("CANCELLED".into())), false);
                    }
                }
                Done::Ok
            }
            Task::Collect { run } => Done::Collected(Some(snapshot((number, run), 0))),
            Task::Clean { .. } => {
                self.journal.remove(&number);
                self.held.remove(&number);
                // A sidecar whose directory has gone takes that for an order to stop.
                let own = self.allocations.range_mut((number, 0)..=(number, u32::MAX));
                return own.for_each(|(_, allocation)| allocation.answer[0] = Answer::stop());
            }
        };
        held.hosted.done(if garbled { Done::Failed(String::new()) } else { done }, now);
    }

    pub fn deliver(&mut self, number: u32, arrives: bool, now: Moment) {
        if let Some(held) = self.held.get_mut(&number)
            && held.parcel.take().is_some()
        {
            held.hosted.delivered(arrives.then_some(()).ok_or_else(String::new), now);
        }
    }

    pub fn survey(&mut self, now: Moment) {
        for (&number, held) in &mut self.held {
            if let Some(run) = held.hosted.entry().run.as_ref().map(|run| run.attempt.run) {
                let listed = self
                    .allocations
                    .get(&(number, run))
                    .and_then(|allocation| allocation.listed.clone());
                held.hosted.surveyed(
                    run,
                    listed.map(|state| ("1".to_owned(), state)),
                    now + Duration::from_nanos(1),
                );
            }
        }
    }
}

impl Allocation {
    fn queued(work: u32, generations: u32) -> Self {
        let (head, node, state, answer) = Default::default();
        Self {
            listed: Some(BatchState::Live),
            on_hold: false,
            started: false,
            alive: false,
            launched: false,
            work,
            revision: 0,
            generations,
            asked: None,
            head,
            node,
            state,
            answer,
        }
    }

    pub fn start(&mut self) {
        if self.listed == Some(BatchState::Live) && !self.on_hold && !self.started {
            (self.started, self.alive) = (true, true);
        }
    }

    pub fn ask(&mut self, head_clock: Moment) {
        self.state[0].request = self.head.ask(head_clock);
    }

    /// The sidecar reads the answer that it can see, and a node asks the sidecar in turn.
    pub fn listen(&mut self, head_clock: Moment, node_clock: Moment) {
        if self.answer[1].stop {
            return self.end(&Facts { dismissed: true, ..Facts::default() });
        }
        if let Some(grant) = self.answer[1].grant {
            assert_eq!(
                self.answer[1].revision, self.revision,
                "told to start at a size that it does not have"
            );
            self.head.answered(self.answer[1].request, grant);
        }
        if let Some(grant) = self.head.holding().left(head_clock) {
            let request = self.node.ask(node_clock);
            self.node.answered(request, grant);
        }
    }

    /// All of that with no file late, but asking only once at each instant, so that states repeat.
    pub fn beat_once(&mut self, head_clock: Moment, node_clock: Moment) {
        if self.alive && self.asked != Some(head_clock) {
            self.asked = Some(head_clock);
            self.ask(head_clock);
        }
        let news = self.answer[1] != self.answer[0];
        (self.state[1], self.answer[1]) = (self.state[0].clone(), self.answer[0].clone());
        if self.alive && news {
            self.listen(head_clock, node_clock);
        }
    }

    /// Whether the job's processes run at this instant. The checker is told if so.
    pub fn runs(&mut self, name: AttemptName, node_clock: Moment, checker: &mut Checker) -> bool {
        let runs = self.alive && self.node.holding().left(node_clock).is_some();
        if runs {
            if !std::mem::replace(&mut self.launched, true) {
                checker.launched(name, self.work);
            }
            checker.running(name);
        }
        runs
    }

    pub fn commit(&mut self, name @ (placement, run): AttemptName) {
        self.generations += 1;
        let (snapshot, progress) = (snapshot(name, self.work), Progress::default());
        self.state[0].checkpoint = Some(Generation {
            number: self.generations,
            placement,
            run,
            time: Time(0),
            snapshot,
            progress,
            millis: Some(1),
            stall_millis: None,
            memory: None,
            after: None,
            request: None,
        });
    }

    pub fn complete(&mut self, name: AttemptName, checker: &mut Checker) {
        checker.completed(name);
        self.end(&Facts { exit_code: Some(0), ..Facts::default() });
    }

    pub fn end(&mut self, facts: &Facts) {
        (self.state[0].end, self.alive) = (Some(facts.judge()), false);
        if self.listed == Some(BatchState::Live) {
            self.listed = Some(BatchState::Ended("COMPLETED".into()));
        }
    }
}
