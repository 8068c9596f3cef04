//! A cluster's nodes, in groups that are alike in kind, in what is free, and in when all will be.

use serde::{Deserialize, Serialize};

/// The most groups that a summary aims for.
const SUMMARY_GROUPS: usize = 128;
/// Groups cannot be merged across kinds of node, so a summary may have more.
const MAX_GROUPS_HEARD: usize = 2048;

/// Resources on one node. Memory is in mebibytes.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Room {
    pub gpus: u32,
    pub cpus: u32,
    pub memory: u64,
}

impl Room {
    pub fn holds(self, need: Self) -> bool {
        self.cpus >= need.cpus && self.memory >= need.memory && self.gpus >= need.gpus
    }

    pub fn less(self, used: Self) -> Self {
        Self {
            gpus: self.gpus.saturating_sub(used.gpus),
            cpus: self.cpus.saturating_sub(used.cpus),
            memory: self.memory.saturating_sub(used.memory),
        }
    }
}

/// CPUs, memory and GPUs, summed over nodes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Amount([f64; 3]);

impl Amount {
    pub fn of(nodes: u32, each: Room) -> Self {
        let each = [f64::from(each.cpus), each.memory as f64, f64::from(each.gpus)];
        Self(each.map(|amount| amount * f64::from(nodes)))
    }

    pub fn plus(self, other: Self) -> Self {
        Self(std::array::from_fn(|kind| self.0[kind] + other.0[kind]))
    }

    pub fn less(self, other: Self) -> Option<Self> {
        let left = std::array::from_fn(|kind| self.0[kind] - other.0[kind]);
        left.iter().all(|left| *left >= 0.0).then_some(Self(left))
    }

    /// Its greatest share of any resource.
    pub fn share_of(self, whole: Self) -> f64 {
        self.0.iter().zip(whole.0).map(|(part, whole)| part / whole.max(1.0)).fold(0.0, f64::max)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeGroup {
    /// The second at which the last job on these nodes reaches its limit, or 0 if they are idle.
    pub until: u64,
    pub up: bool,
    pub whole: Room,
    pub free: Room,
    pub count: u32,
}

impl NodeGroup {
    pub fn idle(count: u32, whole: Room) -> Self {
        Self { until: 0, up: true, whole, free: whole, count }
    }

    pub fn busy(count: u32, whole: Room, until: u64) -> Self {
        Self { until, up: true, whole, free: Room::default(), count }
    }

    pub fn could_hold(&self, need: Room) -> bool {
        self.up && self.whole.holds(need)
    }

    pub fn has_room(&self, need: Room) -> bool {
        self.up && self.free.holds(need)
    }
}

/// Sorted by `until`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<NodeGroup>")]
pub struct Nodes(Vec<NodeGroup>);

/// For a list from another machine.
impl From<Vec<NodeGroup>> for Nodes {
    fn from(groups: Vec<NodeGroup>) -> Self {
        groups.into_iter().take(MAX_GROUPS_HEARD).collect()
    }
}

impl FromIterator<NodeGroup> for Nodes {
    fn from_iter<I: IntoIterator<Item = NodeGroup>>(groups: I) -> Self {
        let mut groups: Vec<_> = groups.into_iter().collect();
        groups.sort_by_key(|group| group.until);
        Self(groups)
    }
}

impl Nodes {
    pub fn groups(&self) -> &[NodeGroup] {
        &self.0
    }

    pub fn count(&self, which: impl Fn(&NodeGroup) -> bool) -> u32 {
        let counts = self.0.iter().filter(|group| which(group)).map(|group| group.count);
        counts.fold(0, u32::saturating_add)
    }

    /// Nodes that could ever hold this, even if they are down now.
    pub fn suitable(&self, need: Room) -> u32 {
        self.count(|group| group.whole.holds(need))
    }

    pub fn working(&self, need: Room) -> u32 {
        self.count(|group| group.could_hold(need))
    }

    pub fn free(&self, need: Room) -> u32 {
        self.count(|group| group.has_room(need))
    }

    /// Takes `need` from each of `count` nodes, and returns how many of those were to be `spared`.
    /// The tightest fits go first, which leaves GPUs and whole nodes to the jobs that need them.
    pub(crate) fn take(
        &mut self,
        (mut count, need): (u32, Room),
        until: u64,
        spared: impl Fn(&NodeGroup) -> bool,
    ) -> u32 {
        // What is taken goes back only at the end, since a job has one part on a node.
        let mut taken = Vec::new();
        while count > 0 {
            let open = self.0.iter().enumerate().filter(|(_, group)| group.has_room(need));
            let Some((at, &group)) = open.min_by_key(|(_, group)| (spared(group), group.free))
            else {
                break;
            };
            let part = count.min(group.count);
            taken.push(NodeGroup { count: part, ..group });
            count -= part;
            self.0[at].count -= part;
            if self.0[at].count == 0 {
                self.0.remove(at);
            }
        }
        let unspared = taken.iter().filter(|group| spared(group)).map(|group| group.count).sum();
        for group in taken {
            let (free, until) = (group.free.less(need), group.until.max(until));
            let at = self.0.partition_point(|other| other.until <= until);
            self.0.insert(at, NodeGroup { free, until, ..group });
        }
        unspared
    }

    /// Merges groups until few are left, by rounding ends up and then free room down, so that the
    /// summary promises nothing that the nodes could not give.
    pub fn summarise(&mut self, now: u64) {
        self.merge();
        for bits in (1..=6).rev() {
            self.coarsen(|group| {
                // Rounding on the clock itself keeps an end from sliding as `now` moves on.
                let step = grain(group.until.saturating_sub(now), bits);
                group.until = group.until.div_ceil(step).saturating_mul(step);
            });
        }
        for bits in (1..=6).rev() {
            let down = |amount: u64| amount - amount % grain(amount, bits);
            self.coarsen(|NodeGroup { free, whole, .. }| {
                if free != whole {
                    (free.cpus, free.memory) = (down(free.cpus.into()) as u32, down(free.memory));
                }
            });
        }
    }

    fn coarsen(&mut self, round: impl FnMut(&mut NodeGroup)) {
        if self.0.len() > SUMMARY_GROUPS {
            self.0.iter_mut().for_each(round);
            self.merge();
        }
    }

    fn merge(&mut self) {
        self.0.retain(|group| group.count > 0);
        for group in self.0.iter_mut().filter(|group| group.free.cpus == 0) {
            group.free = Room::default();
        }
        self.0.sort_unstable();
        self.0.dedup_by(|next, kept| {
            let alike = NodeGroup { count: kept.count, ..*next } == *kept;
            kept.count = kept.count.saturating_add(if alike { next.count } else { 0 });
            alike
        });
    }

    /// The same nodes on a clock that reads 0 at `now`.
    pub(crate) fn counted_from(mut self, now: u64) -> Self {
        self.0.iter_mut().for_each(|group| group.until = group.until.saturating_sub(now));
        self
    }
}

/// The power of two that leaves `amount` with `bits` significant bits.
fn grain(amount: u64, bits: u32) -> u64 {
    1 << (u64::BITS - amount.leading_zeros()).saturating_sub(bits)
}
