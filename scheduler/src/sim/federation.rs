//! The event loop: jobs arrive, are routed, run, and end or stop at a checkpoint.

use super::{
    BatchRule, Cluster, Planning, Schedule, Segment, Setup,
    graph::transfer,
    routing::Routing,
    site::{Act, NODE, Site},
    workload::{Logged, at_speed},
};
use crate::{board::Demand, planner::Job};
use std::{cmp::Reverse, collections::BinaryHeap};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// A run ends, unless it has been given another end since.
    End {
        id: usize,
    },
    Land {
        id: usize,
    },
    Submit {
        home: usize,
        index: usize,
    },
    /// A job that is still in the same queue looks for a better one.
    Review {
        id: usize,
        stay: u32,
    },
    /// A job has run long enough to be reshaped.
    Wake {
        site: usize,
    },
}

/// A job between its submission and its end.
pub struct Live {
    pub home: usize,
    index: usize,
    pub logged: Logged,
    /// Where it is, or is on its way to.
    pub site: usize,
    /// That site was chosen from several.
    pub eager: bool,
    pub moves: u32,
    /// Rises whenever it joins or leaves a queue, across all jobs that have had this id.
    stay: u32,
    /// The shares of its true and of its estimated time that it has run.
    done: (f64, f64),
    run: Option<Run>,
}

#[derive(Clone, Copy)]
struct Run {
    size: u32,
    start: u64,
    end: u64,
    /// When it stopped getting on, if it ends at a checkpoint.
    stopped: Option<u64>,
}

pub struct Federation<'a> {
    clusters: &'a [Cluster],
    pub setup: &'a Setup,
    pub now: u64,
    pub sites: Vec<Site>,
    pub jobs: Vec<Live>,
    pub routing: Routing,
    pub schedule: Schedule,
    unused_ids: Vec<usize>,
    events: BinaryHeap<Reverse<(u64, Event)>>,
    /// Sites that have not yet acted on what has happened at this instant.
    changed: Vec<usize>,
}

/// `progress` is told now and then how many more jobs have ended.
pub fn run(clusters: &[Cluster], setup: &Setup, progress: impl Fn(u64)) -> Schedule {
    let mut world = Federation {
        clusters,
        setup,
        now: 0,
        sites: clusters.iter().map(|it| Site::new(it.workload.nodes, it.speed, setup)).collect(),
        jobs: Vec::new(),
        routing: Routing::new(setup, clusters.len()),
        schedule: Schedule::default(),
        unused_ids: Vec::new(),
        events: BinaryHeap::new(),
        changed: Vec::new(),
    };
    (0..clusters.len()).for_each(|home| world.expect(home, 0));
    let mut ended = 0;
    while let Some(Reverse((now, event))) = world.events.pop() {
        world.now = now;
        ended += u64::from(world.handle(event));
        if world.events.peek().is_none_or(|next| next.0.0 > now) {
            world.settle();
            world.admit_offered();
            world.settle();
        }
        if ended == 1000 {
            progress(std::mem::take(&mut ended));
        }
    }
    progress(ended);
    world.schedule
}

impl Federation<'_> {
    fn at(&mut self, time: u64, event: Event) {
        self.events.push(Reverse((time, event)));
    }

    fn expect(&mut self, home: usize, index: usize) {
        if let Some(job) = self.clusters[home].workload.jobs.get(index) {
            self.at(job.submit, Event::Submit { home, index });
        }
    }

    /// True if a job has ended.
    fn handle(&mut self, event: Event) -> bool {
        match event {
            Event::Submit { home, index } => self.submit(home, index),
            Event::Land { id } => self.enqueue(id, self.now, 0),
            Event::Review { id, stay } if self.jobs[id].stay == stay => self.review(id),
            Event::End { id } => return self.end(id),
            Event::Wake { site } => drop(self.change(site)),
            Event::Review { .. } => {}
        }
        false
    }

    fn submit(&mut self, home: usize, index: usize) {
        self.expect(home, index + 1);
        let id = self.unused_ids.pop().unwrap_or(self.jobs.len());
        let (logged, stay) =
            (self.clusters[home].workload.jobs[index], self.jobs.get(id).map_or(0, |job| job.stay));
        let job = Live {
            home,
            index,
            logged,
            site: home,
            eager: false,
            moves: 0,
            stay,
            done: (0.0, 0.0),
            run: None,
        };
        match self.jobs.get_mut(id) {
            Some(slot) => *slot = job,
            None => self.jobs.push(job),
        }
        if let Some(site) = self.route(id) {
            self.send(id, site);
        }
    }

    fn review(&mut self, id: usize) {
        let stay = self.jobs[id].stay;
        self.settle();
        if self.jobs[id].stay != stay {
            return;
        }
        match self.reroute(id) {
            Some(site) => {
                self.change(self.jobs[id].site).withdraw(id);
                self.jobs[id].stay += 1;
                self.jobs[id].moves += 1;
                self.send(id, site);
            }
            None => self.expect_review(id),
        }
    }

    fn expect_review(&mut self, id: usize) {
        if let Some(interval) = self.review_interval(id) {
            self.at(self.now + interval, Event::Review { id, stay: self.jobs[id].stay });
        }
    }

    /// A site that is about to change.
    fn change(&mut self, site: usize) -> &mut Site {
        self.take_figures(site);
        self.changed.push(site);
        &mut self.sites[site]
    }

    /// The ways that a job can run at a site, narrowest first.
    pub fn demands(&self, id: usize, site: usize) -> impl Iterator<Item = Demand> + use<> {
        let (&Live { logged: job, home, done, .. }, &Site { nodes, speed, .. }) =
            (&self.jobs[id], &self.sites[site]);
        let rigid =
            matches!(self.setup.planning, Planning::Batch(BatchRule::Fcfs | BatchRule::Easy));
        let molds = self.setup.moldable && self.setup.is_ours(&job) && !rigid;
        let sizes = job.sizes(self.sites[home].nodes);
        sizes.filter(move |&size| size <= nodes && (molds || size == job.size)).map(move |size| {
            // As for real jobs, a limit is stretched on a slow cluster and not cut on a fast one.
            let whole = at_speed(job.scaled(job.estimate, size), speed.min(100));
            let time = (whole as f64 * (1.0 - done.1)).ceil().max(1.0);
            Demand { nodes: size, each: NODE, time, limit: time as u64, weight: 1.0 }
        })
    }

    /// When a job that is sent now would reach a site.
    pub fn landing(&self, id: usize, to: usize) -> u64 {
        self.now + transfer(self.jobs[id].logged.number, self.jobs[id].site, to)
    }

    pub fn send(&mut self, id: usize, to: usize) {
        let lands = self.landing(id, to);
        if std::mem::replace(&mut self.jobs[id].site, to) == to {
            return self.enqueue(id, self.now, 0);
        }
        self.schedule.moves += 1;
        self.schedule.messages += 1;
        self.at(lands, Event::Land { id });
    }

    fn enqueue(&mut self, id: usize, arrived: u64, ran: u64) {
        let (site, ours) = (self.jobs[id].site, self.setup.is_ours(&self.jobs[id].logged));
        let (demands, stopping) =
            (self.demands(id, site).collect(), self.setup.stopping_of(&self.jobs[id].logged));
        let eager = std::mem::take(&mut self.jobs[id].eager);
        self.change(site).enqueue(
            Job { id, demands, chosen: 0, arrived, ran, penalty: 1.0, eager, stopping },
            ours,
        );
        self.routing.landed(id);
        self.jobs[id].stay += 1;
        self.expect_review(id);
    }

    /// Lets every site that has changed at this instant act.
    pub fn settle(&mut self) {
        self.changed.sort_unstable();
        self.changed.dedup();
        while let Some(site) = self.changed.pop() {
            let mut acts = Vec::new();
            self.sites[site].schedule(self.now, &mut acts);
            self.routing.outdate(site, self.now);
            for act in acts {
                match act {
                    Act::Started { id, size, gap } => self.start(id, size, gap),
                    Act::Stopping { id } => self.stop(id, self.now),
                }
            }
        }
    }

    /// One of a job's logged times, at this size and where the job is.
    fn time_there(&self, id: usize, seconds: u64, size: u32) -> f64 {
        at_speed(self.jobs[id].logged.scaled(seconds, size), self.sites[self.jobs[id].site].speed)
            as f64
    }

    fn start(&mut self, id: usize, size: u32, gap: Option<u64>) {
        let Live { logged, site, done, .. } = self.jobs[id];
        let left = (self.time_there(id, logged.run, size) * (1.0 - done.0)).ceil().max(1.0);
        let end = self.now + left as u64;
        self.jobs[id].run = Some(Run { size, start: self.now, end, stopped: None });
        self.jobs[id].stay += 1;
        self.at(end, Event::End { id });
        let Some(stopping) = self.setup.stopping_of(&logged) else { return };
        // A real agent plans after every survey. Here it wakes only when that could matter.
        if self.now + stopping.shortest_run < end {
            self.at(self.now + stopping.shortest_run, Event::Wake { site });
        }
        if let Some(stop) = gap.map(|gap| self.now + gap - stopping.cost).filter(|&stop| stop < end)
        {
            self.stop(id, stop);
        }
    }

    fn stop(&mut self, id: usize, at: u64) {
        let end = at + self.setup.stopping().map_or(0, |stopping| stopping.cost);
        if let Some(run) =
            self.jobs[id].run.as_mut().filter(|run| run.stopped.is_none_or(|it| at < it))
        {
            (run.stopped, run.end) = (Some(at), end);
            self.at(end, Event::End { id });
        }
    }

    /// True if the job is done.
    fn end(&mut self, id: usize) -> bool {
        let now = self.now;
        let Some(Run { size, start, end, stopped }) =
            self.jobs[id].run.take_if(|run| run.end == now)
        else {
            return false;
        };
        let Live { home, index, logged, site, .. } = self.jobs[id];
        let segment =
            Segment { home: home as u32, job: index as u32, site: site as u32, size, start, end };
        self.schedule.segments.push(segment);
        let ours = self.setup.is_ours(&logged);
        let Some((job, stopped)) = self.change(site).release(id, ours).zip(stopped) else {
            self.unused_ids.push(id);
            return true;
        };
        let [by_truth, by_estimate] = [logged.run, logged.estimate]
            .map(|whole| (stopped - start) as f64 / self.time_there(id, whole, size));
        let done = &mut self.jobs[id].done;
        *done = (done.0 + by_truth, done.1 + by_estimate);
        self.enqueue(id, job.arrived, job.ran + end - start);
        false
    }
}
