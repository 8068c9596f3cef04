//! An array as its origin sees it. Each member is an [`Owner`] like any job, but only those that are
//! under way exist, so members go to whichever clusters are free when their turn comes.
//!
//! Members' statuses are recorded in a ledger outside Kubernetes. The array's own status names the
//! ledger's last page, so one conditional write still orders every decision.

use super::{Intent, Next, Owner, Stall, Surroundings, conditions, history};
use crate::{
    lease::{Moment, Now},
    wire::{Finish, Order, Stay, Verdict},
};
use decent_model::{array::Extent, *};
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

/// Members' changes are gathered for this long, and share one write.
const PACE: Duration = Duration::from_millis(100);
/// This many members may wait, or as many as run if that is more.
const WINDOW: usize = 64;
const MAX_UNDER_WAY: usize = 20_000;
/// The most members that one step decides for, so that other jobs are not kept waiting.
const STRIDE: usize = 256;

/// Members' statuses, by index.
pub type Page = Vec<(u32, JobStatus)>;

#[derive(Default)]
pub struct Array {
    live: BTreeMap<u32, Member>,
    ended: BTreeMap<u32, Ended>,
    timers: BTreeSet<(Moment, u32)>,
    /// Those that had something to record when they last decided.
    changed: BTreeSet<u32>,
    /// The highest that any member has been in. After a restore, the status may not know of it.
    highest_round: u32,
    plan: Plan,
    /// Something has happened that the array's status may not show yet.
    stirred: bool,
    next_sum: Moment,
}

struct Member {
    owner: Owner,
    stall: Option<Stall>,
    timer: Option<Moment>,
}

/// What must be remembered of a member that is over. Numbers never go back.
#[derive(Clone, Copy, Default)]
struct Ended {
    round: u32,
    failed: bool,
    placements: u32,
    generations: u32,
    abandoned: Option<u32>,
}

/// What one generation of the spec calls for, in one round.
#[derive(Default)]
struct Plan {
    made_for: Option<(i64, u32)>,
    /// What each member is asked to do.
    spec: JobSpec,
    extent: Extent,
    flaw: Option<String>,
    /// The next is last.
    to_do: Vec<u32>,
    succeeded: u32,
    failed: BTreeSet<u32>,
}

impl Array {
    /// Takes in a member's latest recorded status.
    pub fn recall(&mut self, index: u32, status: JobStatus, now: Moment) {
        self.highest_round = self.highest_round.max(status.rerun);
        if status.phase.is_final() {
            let JobStatus { rerun: round, placements, generations, abandoned, .. } = status;
            let failed = status.phase == Phase::Failed;
            self.ended.insert(index, Ended { round, failed, placements, generations, abandoned });
        } else {
            self.live
                .insert(index, Member { owner: Owner::new(status, now), stall: None, timer: None });
            self.set_timer(index, Some(Moment::default()));
        }
    }

    pub fn extent(&self) -> Extent {
        self.plan.extent
    }

    pub fn owner(&self, index: u32) -> Option<&Owner> {
        self.live.get(&index).map(|member| &member.owner)
    }

    pub fn owners(&self) -> impl Iterator<Item = (u32, &Owner)> {
        self.live.iter().map(|(&index, member)| (index, &member.owner))
    }

    /// Tells a member some news, with the spec that it goes by. It acts on that at the next step.
    pub fn tell<T>(
        &mut self,
        index: u32,
        news: impl FnOnce(&mut Owner, &JobSpec) -> T,
    ) -> Option<T> {
        self.plan.made_for?;
        let result = news(&mut self.live.get_mut(&index)?.owner, &self.plan.spec);
        self.set_timer(index, Some(Moment::default()));
        Some(result)
    }

    /// The answer to a report on a member that is not under way.
    pub fn dismiss(&self, index: u32, number: u32) -> Verdict {
        let ended = self.ended.get(&index).filter(|_| !self.live.contains_key(&index));
        let order = match ended {
            Some(ended) if ended.abandoned == Some(number) => Order::Abandon,
            Some(ended) if number <= ended.placements => Order::Forget,
            _ => Order::Continue,
        };
        Verdict { order, ..Verdict::default() }
    }

    pub fn wake_all(&mut self) {
        let all: Vec<u32> = self.live.keys().copied().collect();
        all.into_iter().for_each(|index| self.set_timer(index, Some(Moment::default())));
        self.stirred = true;
    }

    fn set_timer(&mut self, index: u32, timer: Option<Moment>) {
        let Some(member) = self.live.get_mut(&index) else { return };
        if let Some(old) = std::mem::replace(&mut member.timer, timer) {
            self.timers.remove(&(old, index));
        }
        self.timers.extend(timer.map(|timer| (timer, index)));
    }

    /// Lets the members that are due decide, and returns what is to be sent for each. `whole` is the
    /// array's own status, and `lost` holds a person's word for any member.
    pub fn step(
        &mut self,
        (whole, intent): (&mut Owner, Intent),
        lost: &BTreeMap<u32, u32>,
        world: &mut impl Surroundings,
        now: Now,
    ) -> Vec<(u32, Next)> {
        self.replan(whole, intent);
        let due = self.timers.iter().take_while(|timer| timer.0 <= now.mono).take(STRIDE);
        let due: Vec<u32> = due.map(|timer| timer.1).collect();
        let mut decided = Vec::new();
        for index in due {
            let Some(member) = self.live.get_mut(&index) else { continue };
            let declared_lost = lost.get(&index).copied();
            // Or every edit of the array would be a write for each member.
            let own = Intent { spec: &self.plan.spec, generation: 0, declared_lost, ..intent };
            let mut next = member.owner.step(own, world, now);
            member.stall = next.stall.take();
            if member.owner.unrecorded().is_some() {
                (self.stirred, _) = (true, self.changed.insert(index));
            } else {
                self.changed.remove(&index);
            }
            self.set_timer(index, next.wake);
            decided.push((index, next));
        }
        if self.stirred && now.mono >= self.next_sum {
            self.sum_up(whole, intent, now);
        }
        decided
    }

    /// When to call [`Self::step`] again.
    pub fn wake(&self) -> Option<Moment> {
        self.timers
            .first()
            .map(|timer| timer.0)
            .into_iter()
            .chain(self.stirred.then_some(self.next_sum))
            .min()
    }

    /// Takes up a new spec, and begins a new round if one is asked for.
    fn replan(&mut self, whole: &mut Owner, Intent { spec, generation, on_hold, .. }: Intent) {
        let status = &mut whole.status;
        let mut array = status.array.take().unwrap_or_default();
        array.round = array.round.max(self.highest_round);
        let rerun = spec.rerun > status.rerun;
        if rerun && self.live.is_empty() && !on_hold {
            history::start_afresh(status, spec.rerun);
            (array.since, array.round) = (array.round + 1, array.round + 1);
            array.rerun_failed = array.rerun_failed.max(spec.rerun_failed);
        } else if !rerun && spec.rerun_failed > array.rerun_failed && !on_hold {
            (array.rerun_failed, array.round) = (spec.rerun_failed, array.round + 1);
            (status.phase, status.reason, status.message) = (Phase::Pending, None, None);
            status.finished_at = None;
        }
        let (round, since) = (array.round, array.since);
        status.array = Some(array);
        if self.plan.made_for == Some((generation, round)) {
            return;
        }
        let listed = spec.array.as_ref().and_then(|it| array::indices(&it.indices).ok());
        let indices = listed.unwrap_or_default();
        let flaw = validate::job(spec).err().map(|invalid| invalid.to_string());
        // One that was never placed may be of an earlier list of indices.
        let is_unwanted = |(index, member): &(&u32, &Member)| {
            let is_untried = |status: &JobStatus| status.subsystem.is_none();
            (flaw.is_some() || !indices.contains(index))
                && is_untried(member.owner.status())
                && is_untried(member.owner.recorded())
        };
        let unwanted: Vec<u32> = self.live.iter().filter(is_unwanted).map(|it| *it.0).collect();
        unwanted.into_iter().for_each(|index| self.remove(index));

        let cancel = spec.cancel || spec.rerun > status.rerun;
        let mut plan = Plan {
            made_for: Some((generation, round)),
            spec: JobSpec { cancel, rerun: 0, ..spec.for_host() },
            extent: Extent::of(&indices),
            flaw,
            ..Plan::default()
        };
        for index in indices.into_iter().rev().filter(|index| !self.live.contains_key(index)) {
            match self.ended.get(&index).filter(|ended| ended.round >= since) {
                Some(ended) if !ended.failed => plan.succeeded += 1,
                Some(ended) if ended.round >= round => drop(plan.failed.insert(index)),
                _ => plan.to_do.push(index),
            }
        }
        self.plan = plan;
        self.wake_all();
    }

    fn remove(&mut self, index: u32) {
        self.set_timer(index, None);
        self.live.remove(&index);
        self.changed.remove(&index);
    }

    fn revive(&mut self, index: u32, round: u32, now: Moment) {
        let Ended { placements, generations, abandoned, .. } =
            self.ended.get(&index).copied().unwrap_or_default();
        let status =
            JobStatus { rerun: round, placements, generations, abandoned, ..JobStatus::default() };
        self.recall(index, status, now);
    }

    /// Admits the members whose turn it is, and brings the array's status up to date.
    fn sum_up(&mut self, whole: &mut Owner, intent: Intent, now: Now) {
        (self.stirred, self.next_sum) = (false, now.mono + PACE);
        let (spec, status) = (intent.spec, &mut whole.status);
        let mut array = status.array.take().unwrap_or_default();
        let count =
            |this: &Self, phase| this.owners().filter(|it| it.1.status().phase == phase).count();
        let [running, succeeded, failed] =
            [Phase::Running, Phase::Succeeded, Phase::Failed].map(|phase| count(self, phase));
        let is_open =
            !(self.plan.spec.cancel || spec.suspend || intent.on_hold || status.phase.is_final());
        // A round or a member's end that is not yet recorded may be taken back.
        let is_begun = whole.recorded.array.as_ref().map_or(0, |it| it.round) == array.round;
        self.stirred |= !is_begun;
        if is_open && is_begun && self.plan.flaw.is_none() {
            let throttle = spec.array.as_ref().and_then(|it| it.max_running);
            let most = throttle.map_or(usize::MAX, |most| most as usize).min(MAX_UNDER_WAY);
            for _ in self.live.len()..most.min(running + running.max(WINDOW)) {
                let Some(index) = self.plan.to_do.pop() else { break };
                self.revive(index, array.round, now.mono);
            }
        }

        let mut failures = self.plan.failed.clone();
        failures
            .extend(self.owners().filter(|it| it.1.status().phase == Phase::Failed).map(|it| it.0));
        array.members = self.plan.extent.count;
        (array.running, array.succeeded) = (running as u32, self.plan.succeeded + succeeded as u32);
        array.failed = failures.len() as u32;
        array.waiting =
            array.members.saturating_sub(array.running + array.succeeded + array.failed);
        array.failed_indices = (array.failed > 0).then(|| array::ranges(failures, 1000));
        array.subsystems.clear();
        for (_, member) in self.owners() {
            let Some(placement) = &member.status().placement else { continue };
            *array.subsystems.entry(placement.subsystem.clone()).or_default() += 1;
            // From the first placement on, the spec is frozen and all members get the same files.
            if status.started_at.is_none() {
                (status.started_at, status.inputs) = (Some(now.wall), member.status().inputs);
                status.checkpoint = member.status().checkpoint.clone().filter(|it| it.number == 0);
            }
        }
        // One that has failed in an earlier round will run again.
        let is_behind = |(_, it): (u32, &Owner)| {
            it.status().phase == Phase::Failed && it.status().rerun < array.round
        };
        let is_idle = self.live.len() == succeeded + failed && !self.owners().any(is_behind);
        let finish = match &self.plan.flaw {
            _ if !is_idle || intent.on_hold || spec.rerun > status.rerun => None,
            Some(flaw) => Some(Finish::failed(Failure::Invalid, flaw)),
            None if array.succeeded == array.members => Some(Finish {
                failure: None,
                exit_code: Some(0),
                message: format!("all {} members succeeded", array.members),
                outputs: None,
            }),
            None if spec.cancel => Some(Finish::cancelled()),
            None => self.plan.to_do.is_empty().then(|| {
                let (failed, all) = (array.failed, array.members);
                let which = array.failed_indices.as_deref().unwrap_or_default();
                Finish::failed(
                    Failure::MembersFailed,
                    format!("{failed} of {all} members failed: {which}"),
                )
            }),
        };
        match finish {
            _ if status.phase.is_final() => {}
            Some(finish) => history::finish(status, finish, now.wall),
            None if running > 0 => status.phase = Phase::Running,
            None if spec.suspend && array.subsystems.is_empty() => status.phase = Phase::Suspended,
            // It does not flicker between short members.
            None if array.succeeded + array.failed > 0 => status.phase = Phase::Running,
            None if count(self, Phase::Queued) > 0 => status.phase = Phase::Queued,
            None => status.phase = Phase::Pending,
        }
        (status.array, status.observed_generation) = (Some(array), intent.generation);
        whole.status.conditions = self.conditions(whole, spec, now.wall);
    }

    /// The first member's trouble stands for all.
    fn conditions(&self, whole: &Owner, spec: &JobSpec, now: Time) -> Vec<Condition> {
        let stalls = self.live.iter().filter_map(|(index, member)| {
            let Stall { reason, message } = member.stall.as_ref()?;
            let is_own = member.owner.status().subsystem.is_some();
            let whose = if is_own { format!("member {index}: ") } else { String::new() };
            Some(Stall { reason, message: whose + message })
        });
        let stall = stalls.take(WINDOW).min_by_key(Stall::is_wait);
        let mut all = conditions::of(&whole.status, spec, &whole.watch, stall, now);
        let (kind, generation) =
            (ConditionKind::CheckpointsFailing, whole.status.observed_generation);
        all.extend(self.owners().find_map(|(index, member)| {
            let failing = member.status().holding(kind)?;
            let words = (&*failing.reason, &*format!("member {index}: {}", failing.message));
            Some(Condition::after(&whole.status.conditions, (kind, true), words, generation, now))
        }));
        all
    }

    /// Whether a write is due. Like the array's own status, that is settled only now and then.
    pub fn has_news(&self) -> bool {
        !self.stirred
            && self
                .changed
                .iter()
                .any(|&index| self.owner(index).is_some_and(|it| it.unrecorded().is_some()))
    }

    /// The page to add to the ledger. The status of `whole` then describes it.
    pub fn draft(&mut self, whole: &mut Owner, intent: Intent, now: Now) -> Page {
        self.replan(whole, intent);
        self.sum_up(whole, intent, now);
        self.owners()
            .filter_map(|(index, member)| Some((index, member.unrecorded()?.clone())))
            .collect()
    }

    /// One status of a page has been recorded. Returns the one before, and the placement that it ended.
    pub fn wrote(
        &mut self,
        index: u32,
        written: JobStatus,
        now: Moment,
    ) -> Option<(JobStatus, Option<Placement>)> {
        let member = &mut self.live.get_mut(&index)?.owner;
        let (before, ended) = (member.recorded().clone(), member.wrote(written.clone()));
        self.set_timer(index, Some(Moment::default()));
        if written.phase.is_final() {
            match self.plan.made_for {
                _ if written.phase == Phase::Succeeded => self.plan.succeeded += 1,
                Some((_, round)) if written.rerun < round => self.plan.to_do.push(index),
                _ => drop(self.plan.failed.insert(index)),
            }
            self.remove(index);
            self.recall(index, written, now);
            self.stirred = true;
        }
        Some((before, ended))
    }

    /// The spec has changed, and unrecorded decisions may rest on the old one.
    pub fn reconsider(&mut self, now: Moment) {
        for Member { owner, .. } in
            self.live.values_mut().filter(|it| it.owner.unrecorded().is_some())
        {
            owner.reload(owner.recorded().clone(), now);
        }
        self.plan.made_for = None;
    }

    /// After a restore, learns of a placement that the backup may not have known. True if there was
    /// nothing to learn.
    pub fn adopt(&mut self, stay: &Stay, now: Now) -> bool {
        let index = stay.report.id.member;
        if !self.live.contains_key(&index) {
            if self.ended.get(&index).is_some_and(|it| it.placements >= stay.placement.number) {
                return true;
            }
            self.revive(index, stay.rerun, now.mono);
            self.plan.made_for = None;
        }
        self.set_timer(index, Some(Moment::default()));
        self.live.get_mut(&index).is_some_and(|member| {
            member.owner.adopt(stay, now);
            member.owner.unrecorded().is_none()
        })
    }
}

impl Owner {
    /// For an array's own status: the page that its next write is to name.
    pub fn turn_page(&mut self, mark: Mark) {
        self.status.array.get_or_insert_default().ledger = Some(mark);
    }

    /// For an array whose members cannot be read.
    pub fn show_stall(&mut self, intent: Intent, stall: Stall, now: Time) {
        self.status.observed_generation = intent.generation;
        self.status.conditions =
            conditions::of(&self.status, intent.spec, &self.watch, Some(stall), now);
    }
}

#[cfg(test)]
mod tests;
