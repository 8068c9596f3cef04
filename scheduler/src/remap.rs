//! Putting the groups of a checkpoint on new nodes. A group is the processes of one old node, which
//! stay together since they may share memory.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap, HashSet},
};

/// The most placements that the search tries. Packing is hard in general, but real groups come in
/// very few sizes.
const MAX_STEPS: u32 = 200_000;

/// The node of each group, given each group's tasks and each node's slots. The first group goes to
/// the first node.
pub fn remap(groups: &[u32], slots: &[u32]) -> Option<Vec<usize>> {
    let mut free = slots.to_vec();
    *free.first_mut()? = slots[0].checked_sub(*groups.first()?)?;
    let mut order: Vec<usize> = (1..groups.len()).collect();
    order.sort_by_key(|&group| Reverse(groups[group]));
    let sizes: Vec<u32> = order.iter().map(|&group| groups[group]).collect();
    let nodes = greedy(&sizes, &free).or_else(|| search(&sizes, &free))?;
    let mut mapping = vec![0; groups.len()];
    order.into_iter().zip(nodes).for_each(|(group, node)| mapping[group] = node);
    Some(mapping)
}

/// The published rule: each goes to the node with the most free slots.
fn greedy(sizes: &[u32], free: &[u32]) -> Option<Vec<usize>> {
    let mut nodes: BinaryHeap<_> = free.iter().copied().zip((0..).map(Reverse)).collect();
    let place = |&size: &u32| {
        let mut roomiest = nodes.peek_mut()?;
        roomiest.0 = roomiest.0.checked_sub(size)?;
        Some(roomiest.1.0)
    };
    sizes.iter().map(place).collect()
}

/// Backtracks over the choices, tightest first. Nodes with the same room are one choice.
fn search(sizes: &[u32], free: &[u32]) -> Option<Vec<usize>> {
    let total = |counts: &[u32]| counts.iter().copied().map(u64::from).sum::<u64>();
    if total(sizes) > total(free) {
        return None;
    }
    let mut by_room = BTreeMap::<u32, Vec<usize>>::new();
    free.iter()
        .enumerate()
        .rev()
        .for_each(|(node, &room)| by_room.entry(room).or_default().push(node));
    let shift = |by_room: &mut BTreeMap<u32, Vec<usize>>, from, to| {
        let node = by_room.get_mut(&from)?.pop()?;
        by_room.retain(|_, nodes| !nodes.is_empty());
        by_room.entry(to).or_default().push(node);
        Some(node)
    };
    let outline = |by_room: &BTreeMap<u32, Vec<usize>>| -> Vec<_> {
        by_room.iter().map(|(&room, nodes)| (room, nodes.len())).collect()
    };
    // Each placed group's node, and the room that the node had.
    let (mut placed, mut dead_ends, mut above) = (Vec::<(usize, u32)>::new(), HashSet::new(), 0);
    for _ in 0..=MAX_STEPS as usize + sizes.len() {
        let Some(&size) = sizes.get(placed.len()) else {
            return Some(placed.into_iter().map(|(node, _)| node).collect());
        };
        let room = by_room.range(size.max(above)..).next().map(|(&room, _)| room);
        match room.filter(|_| dead_ends.is_empty() || !dead_ends.contains(&outline(&by_room))) {
            Some(room) => {
                placed.push((shift(&mut by_room, room, room - size)?, room));
                above = 0;
            }
            None => {
                dead_ends.insert(outline(&by_room));
                let (_, room) = placed.pop()?;
                shift(&mut by_room, room - sizes[placed.len()], room)?;
                above = room + 1;
            }
        }
    }
    None
}

/// The fewest slots on each of at most `nodes` nodes that hold the groups, and the nodes so used.
pub fn tightest(groups: &[u32], nodes: u32) -> (u32, u32) {
    let (total, largest): (u32, u32) =
        (groups.iter().sum(), groups.iter().copied().max().unwrap_or(1));
    if groups.iter().all(|&tasks| tasks == largest) {
        let together = (groups.len() as u32).div_ceil(nodes).max(1);
        return ((groups.len() as u32).div_ceil(together), together * largest);
    }
    let fits = |slots| remap(groups, &vec![slots; nodes as usize]).is_some();
    let least = total.div_ceil(nodes).max(largest);
    // The greedy rule always works with the largest group's size to spare.
    let spare: Vec<u32> = (least..least + largest).collect();
    (nodes, least + spare.partition_point(|&slots| !fits(slots)) as u32)
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    fn is_valid(groups: &[u32], slots: &[u32], mapping: &[usize]) -> bool {
        let mut used = vec![0; slots.len()];
        groups.iter().zip(mapping).for_each(|(tasks, &node)| used[node] += tasks);
        mapping[0] == 0 && used.iter().zip(slots).all(|(used, slots)| used <= slots)
    }

    #[test]
    fn groups_go_largest_first_to_the_node_with_the_most_room() {
        assert_eq!(remap(&[2, 2], &[4]).unwrap(), [0, 0]);
        assert_eq!(remap(&[2, 1, 4], &[8, 8, 4]).unwrap(), [0, 0, 1]);
        assert_eq!(remap(&[2, 2], &[2, 2, 2]).unwrap(), [0, 1]);
        assert_eq!(remap(&[4, 1], &[3, 9]), None);
        assert_eq!(remap(&[2, 3], &[4, 2, 2]), None);
    }

    #[test]
    fn a_mapping_is_found_where_the_greedy_rule_misses_one() {
        let (groups, slots) = ([1, 3, 3, 2, 2, 2], [7, 6]);
        assert_eq!(greedy(&groups[1..], &[6, 6]), None);
        assert!(is_valid(&groups, &slots, &remap(&groups, &slots).unwrap()));
        let many = [vec![6], vec![3; 4000], vec![2; 6000]].concat();
        assert!(is_valid(&many, &[6; 4001], &remap(&many, &[6; 4001]).unwrap()));
    }

    #[test]
    fn a_mapping_is_found_exactly_when_trying_every_one_finds_one() {
        let mut rng = StdRng::seed_from_u64(5);
        for _ in 0..3000 {
            let groups: Vec<u32> =
                (0..rng.random_range(1..8)).map(|_| rng.random_range(1..6)).collect();
            let slots: Vec<u32> =
                (0..rng.random_range(1..4)).map(|_| rng.random_range(2..11)).collect();
            let nth = |n: usize| -> Vec<_> {
                (0..groups.len() as u32).map(|at| n / slots.len().pow(at) % slots.len()).collect()
            };
            let exists = (0..slots.len().pow(groups.len() as u32))
                .any(|n| is_valid(&groups, &slots, &nth(n)));
            let found = remap(&groups, &slots).map(|mapping| is_valid(&groups, &slots, &mapping));
            assert_eq!(found, exists.then_some(true), "{groups:?} on {slots:?}");
            let (nodes, each) = tightest(&groups, slots.len() as u32);
            let fits = |each| remap(&groups, &vec![each; nodes as usize]).is_some();
            assert!(fits(each) && !fits(each - 1), "{groups:?} on {nodes} of {each}");
        }
    }
}
