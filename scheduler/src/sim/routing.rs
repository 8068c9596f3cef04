//! Which cluster a simulated job goes to: by the production rules, from figures that are as old as
//! a real neighbour's, or by the two central baselines, which see every cluster as it is.

use super::{Dispatch, Setup, federation::Federation};
use crate::{
    board::Demand,
    dispatch::{self, Candidate, Rule},
    load::Load,
};
use std::{borrow::Cow, collections::VecDeque};

/// Figures are taken this often if anything has changed, and reach neighbours this much later.
const BEAT: u64 = 30;
const BROKER_REVIEW: u64 = 120;

pub struct Routing {
    neighbours: Vec<Vec<usize>>,
    peers: Vec<Peer>,
    /// Jobs that no cluster has had room for, under [`Dispatch::Offer`].
    offered: Vec<usize>,
    /// What a central baseline has sent, and has not landed: the job, its site and its nodes.
    in_flight: Vec<(usize, usize, u32)>,
}

/// What a site's neighbours hear of it, and what it has sent them.
#[derive(Default)]
struct Peer {
    /// Its last two loads, each with the beat that it was taken at.
    figures: VecDeque<(u64, Load)>,
    /// The beat at which its next figures are due, if it has changed since the last.
    due: Option<u64>,
    /// Jobs that their figures may not show yet: when and where each lands.
    sent: Vec<(u64, usize, Demand)>,
}

impl Routing {
    pub fn new(setup: &Setup, sites: usize) -> Self {
        let reach = |site| match setup.dispatch {
            Dispatch::None => Vec::new(),
            _ => setup.graph.neighbours(site, sites),
        };
        let gossips = sites > 1 && matches!(setup.dispatch, Dispatch::Peers(_));
        let peer = |_| Peer { due: Some(0), ..Peer::default() };
        Self {
            neighbours: (0..sites).map(reach).collect(),
            peers: (0..if gossips { sites } else { 0 }).map(peer).collect(),
            offered: Vec::new(),
            in_flight: Vec::new(),
        }
    }

    pub fn outdate(&mut self, site: usize, now: u64) {
        if let Some(peer) = self.peers.get_mut(site) {
            peer.due = Some(now / BEAT + 1);
        }
    }

    pub fn landed(&mut self, id: usize) {
        self.in_flight.retain(|sent| sent.0 != id);
    }
}

impl Federation<'_> {
    fn may_travel(&self, id: usize) -> bool {
        let job = &self.jobs[id];
        !self.routing.neighbours[job.home].is_empty() && self.setup.is_ours(&job.logged)
    }

    /// The sites that a job may go to and fits, its home first.
    fn reach(&self, id: usize) -> Vec<usize> {
        let home = self.jobs[id].home;
        let all = std::iter::once(home).chain(self.routing.neighbours[home].iter().copied());
        let need = self.need(id);
        all.filter(|&site| need <= self.sites[site].nodes).collect()
    }

    /// The fewest nodes that a job can run on.
    fn need(&self, id: usize) -> u32 {
        self.demands(id, self.jobs[id].home).next().map_or(0, |demand| demand.nodes)
    }

    /// Where a new job goes. `None` if that is decided later.
    pub fn route(&mut self, id: usize) -> Option<usize> {
        match self.setup.dispatch {
            Dispatch::Peers(rule) if self.may_travel(id) => self.by_rule(rule, id, false),
            Dispatch::Broker if self.may_travel(id) => self.by_broker(id, false),
            Dispatch::Offer if self.may_travel(id) => {
                self.routing.offered.push(id);
                None
            }
            _ => Some(self.jobs[id].home),
        }
    }

    /// Where a queued job moves to, if anywhere.
    pub fn reroute(&mut self, id: usize) -> Option<usize> {
        match self.setup.dispatch {
            Dispatch::Peers(rule) => self.by_rule(rule, id, true),
            _ => self.by_broker(id, true),
        }
    }

    pub fn review_interval(&self, id: usize) -> Option<u64> {
        match self.setup.dispatch {
            Dispatch::Peers(rule) => Some(rule.review_interval().as_secs()),
            Dispatch::Broker => Some(BROKER_REVIEW),
            Dispatch::None | Dispatch::Offer => None,
        }
        .filter(|_| self.may_travel(id))
    }

    /// Takes a site's figures if a beat has passed since it last changed. It has been as it is since.
    pub fn take_figures(&mut self, site: usize) {
        let Some(peer) = self.routing.peers.get_mut(site) else { return };
        if let Some(beat) = peer.due.take_if(|due| *due <= self.now / BEAT) {
            peer.figures.drain(..peer.figures.len().saturating_sub(1));
            peer.figures.push_back((beat, self.sites[site].load(beat * BEAT)));
            self.schedule.messages += self.routing.neighbours[site].len() as u64;
        }
    }

    fn by_rule(&mut self, rule: Rule, id: usize, queued: bool) -> Option<usize> {
        self.settle();
        let (home, from, reach) = (self.jobs[id].home, self.jobs[id].site, self.reach(id));
        reach.iter().for_each(|&site| self.take_figures(site));
        let heard = (self.now / BEAT).saturating_sub(1);
        self.routing.peers[home].sent.retain(|sent| sent.0 >= heard * BEAT);

        let load = |&site: &usize| {
            let figures = &self.routing.peers[site].figures;
            let mut load = match site == home {
                true => Cow::Owned(self.sites[site].load(self.now)),
                false => Cow::Borrowed(
                    &figures.iter().rfind(|taken| taken.0 <= heard).unwrap_or(&figures[0]).1,
                ),
            };
            let unseen = |sent: &&(u64, usize, Demand)| {
                sent.1 == site && (site != home || sent.0 > self.now)
            };
            self.routing.peers[home]
                .sent
                .iter()
                .filter(unseen)
                .for_each(|sent| load.to_mut().add(&sent.2));
            load
        };
        let loads: Vec<_> = reach.iter().map(load).collect();
        let demands: Vec<Vec<_>> =
            reach.iter().map(|&site| self.demands(id, site).collect()).collect();
        let candidate = |at: usize| Candidate {
            load: &loads[at],
            demands: &demands[at],
            delivery: (self.landing(id, reach[at]) - self.now) as f64,
            remote: reach[at] != home,
            holds_it: queued && reach[at] == from,
        };
        let candidates: Vec<_> = (0..reach.len()).map(candidate).collect();
        let appraisals = rule.appraise(&candidates, 1.0);
        let best = match candidates.iter().position(|candidate| candidate.holds_it) {
            Some(current) => rule.better(&appraisals, current, self.jobs[id].moves)?,
            None => dispatch::ranking(&appraisals).next()?,
        };
        let sent =
            (self.landing(id, reach[best]), reach[best], demands[best][appraisals[best].best]);
        self.jobs[id].eager = reach.len() > 1;
        self.routing.peers[home].sent.push(sent);
        Some(reach[best])
    }

    /// Each site's free nodes, less what is on its way there.
    fn rooms(&self) -> Vec<i64> {
        let mut rooms: Vec<i64> = self.sites.iter().map(|site| site.free.into()).collect();
        self.routing.in_flight.iter().for_each(|&(_, site, nodes)| rooms[site] -= i64::from(nodes));
        rooms
    }

    /// The most free nodes. A queued job moves only to where there is room for it.
    fn by_broker(&mut self, id: usize, queued: bool) -> Option<usize> {
        self.settle();
        let (rooms, need) = (self.rooms(), self.need(id));
        let best = self.reach(id).into_iter().min_by_key(|&site| (-rooms[site], site))?;
        if queued && (best == self.jobs[id].site || rooms[best] < need.into()) {
            return None;
        }
        self.routing.in_flight.push((id, best, need));
        Some(best)
    }

    /// Gives each offered job, oldest first, to the first cluster that has room for it.
    pub fn admit_offered(&mut self) {
        if self.routing.offered.is_empty() {
            return;
        }
        let mut rooms = self.rooms();
        for (room, site) in rooms.iter_mut().zip(&self.sites) {
            *room -= site.waiting.iter().map(|it| i64::from(it.job.demands[0].nodes)).sum::<i64>();
        }
        for id in std::mem::take(&mut self.routing.offered) {
            let (home, need) = (self.jobs[id].home, self.need(id));
            let reach = self.routing.neighbours[home].iter().copied().chain([home]);
            let Some(site) = reach.filter(|&site| rooms[site] >= need.into()).min() else {
                self.routing.offered.push(id);
                continue;
            };
            rooms[site] -= i64::from(need);
            self.routing.in_flight.push((id, site, need));
            self.send(id, site);
        }
    }
}
