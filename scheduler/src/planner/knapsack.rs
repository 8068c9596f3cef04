//! A greedy knapsack over CPUs, memory and GPUs, in which each bidder gets at most one of its items.

use crate::nodes::Amount;
use std::ops::Range;

#[derive(Clone, Copy, Debug)]
pub struct Item {
    /// The caller's name for it.
    pub index: usize,
    pub amount: Amount,
    pub share: f64,
    pub value: f64,
}

/// A step from one of a bidder's items to a larger and more valuable one.
struct Upgrade {
    gain_per_share: f64,
    bidder: usize,
    item: usize,
}

#[derive(Default)]
pub struct Knapsack {
    bidders: Vec<Range<usize>>,
    items: Vec<Item>,
    upgrades: Vec<Upgrade>,
}

impl Knapsack {
    /// Bidders are numbered from 0, as they enter.
    pub fn enter(&mut self, items: Vec<Item>) {
        let (bidder, first) = (self.bidders.len(), self.items.len());
        self.items.extend(items);
        self.bidders.push(first..self.items.len());
        let items = &self.items[first..];
        // Along the upper hull of the items, each step gains less than the one before.
        let (mut share, mut value) = (0.0, 0.0);
        loop {
            let better =
                items.iter().enumerate().filter(|(_, it)| it.share > share && it.value > value);
            let slopes = better.map(|(at, it)| ((it.value - value) / (it.share - share), at));
            let Some((gain_per_share, at)) = slopes.max_by(|a, b| a.0.total_cmp(&b.0)) else {
                return;
            };
            self.upgrades.push(Upgrade { gain_per_share, bidder, item: first + at });
            (share, value) = (items[at].share, items[at].value);
        }
    }

    /// Each bidder's item, if it is admitted and gets one.
    pub fn solve(&mut self, mut room: Amount, admits: impl Fn(usize) -> bool) -> Vec<Option<Item>> {
        self.upgrades.sort_unstable_by(|a, b| b.gain_per_share.total_cmp(&a.gain_per_share));
        let mut picks: Vec<Option<Item>> = vec![None; self.bidders.len()];
        let mut offer = |pick: &mut Option<Item>, item: &Item| {
            let (held, value) = pick.map_or_else(Default::default, |it| (it.amount, it.value));
            if let Some(left) = room.plus(held).less(item.amount).filter(|_| item.value > value) {
                (room, *pick) = (left, Some(*item));
            }
        };
        let upgrades = || self.upgrades.iter().filter(|step| admits(step.bidder));
        for step in upgrades() {
            offer(&mut picks[step.bidder], &self.items[step.item]);
        }
        // What is left over may still suit an item that is under the hull.
        for step in upgrades() {
            let items = &self.items[self.bidders[step.bidder].clone()];
            items.iter().for_each(|item| offer(&mut picks[step.bidder], item));
        }
        picks
    }
}
