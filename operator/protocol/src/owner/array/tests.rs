use super::*;
use crate::{
    owner::{Choice, Obstacle, Refusal},
    wire::{Outcome, Report},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;

/// One cluster that takes everything.
struct Open(Host);

impl Surroundings for Open {
    fn choose(&mut self, _: &JobStatus, _: &[Refusal]) -> Result<Choice, Obstacle> {
        let (lease, witness, why, candidates, inputs, checkpoint) = Default::default();
        let (subsystem, host) = (self.0.subsystem.clone(), self.0.clone());
        Ok(Choice { subsystem, host, lease, witness, why, candidates, inputs, checkpoint })
    }
    fn has_alternative(&self, _: &JobStatus, _: &Placement) -> bool {
        false
    }
    fn is_better_elsewhere(&self, _: &JobStatus, _: &Placement, _: &[Refusal]) -> bool {
        false
    }
    fn is_called_away(&self, _: &JobStatus, _: &Placement, _: &[Refusal]) -> Result<bool, Stall> {
        Ok(false)
    }
    fn review_interval(&self) -> Duration {
        Duration::from_secs(60)
    }
    fn is_reachable(&self, _: &Placement) -> bool {
        true
    }
    fn last_answer(&self, _: &Placement) -> Option<Moment> {
        None
    }
}

/// An origin whose writes may be lost and that may die, and an agent that runs what it is granted.
struct Rig {
    spec: JobSpec,
    generation: i64,
    world: Open,
    whole: Owner,
    array: Array,
    ledger: BTreeMap<u32, JobStatus>,
    now: Now,
    random: StdRng,
    /// How often it goes wrong.
    faults: f64,
    failing: BTreeSet<u32>,
    /// Each member and placement that the agent holds, and whether it has run.
    held: BTreeMap<(u32, u32), bool>,
    runs: BTreeMap<u32, u32>,
    most_held: usize,
}

impl Rig {
    fn new(array: serde_json::Value, seed: u64, faults: f64) -> Self {
        let spec =
            json!({"script": "true", "shapes": [{"nodes": 1, "walltime": "1h"}], "array": array});
        let host = json!({"site": "a", "subsystem": "a", "agent": "a", "key": Digest::of(b"")});
        Self {
            spec: serde_json::from_value(spec).unwrap(),
            generation: 1,
            world: Open(serde_json::from_value(host).unwrap()),
            whole: Owner::new(JobStatus::default(), Moment::default()),
            array: Array::default(),
            ledger: BTreeMap::new(),
            now: Now { mono: Moment::default(), wall: Time(0) },
            random: StdRng::seed_from_u64(seed),
            faults,
            failing: BTreeSet::new(),
            held: BTreeMap::new(),
            runs: BTreeMap::new(),
            most_held: 0,
        }
    }

    fn edit(&mut self, edit: impl FnOnce(&mut JobSpec)) {
        edit(&mut self.spec);
        self.generation += 1;
        self.whole.reload(self.whole.recorded().clone(), self.now.mono);
        self.array.reconsider(self.now.mono);
    }

    fn tick(&mut self) {
        self.now.mono = self.now.mono + PACE;
        let (now, spec, host) = (self.now, self.spec.clone(), self.world.0.clone());
        let intent = Intent {
            spec: &spec,
            generation: self.generation,
            declared_lost: None,
            on_hold: false,
        };
        for (index, next) in
            self.array.step((&mut self.whole, intent), &[].into(), &mut self.world, now)
        {
            if next.offer {
                let number = self.array.owner(index).unwrap().recorded().placements;
                self.held.entry((index, number)).or_default();
            }
        }
        let placed = self.array.owners().filter(|it| it.1.status().placement.is_some()).count();
        self.most_held = self.most_held.max(placed);
        for ((member, number), has_run) in self.held.clone() {
            let failure = self.failing.contains(&member).then_some(Failure::Error);
            let finish = Finish { failure, ..Finish::cancelled() };
            let report = Report {
                id: format!("a_u_{member}_{number}").parse().unwrap(),
                era: 0,
                journaled: has_run,
                phase: if has_run { Phase::Running } else { Phase::Pending },
                attempts: Vec::new(),
                retries: 0,
                checkpoint: None,
                abandoned: Vec::new(),
                checkpoint_error: None,
                trouble: None,
                wants_ticket: false,
                witness_lost: false,
                outcome: (has_run && self.random.random_bool(0.5))
                    .then_some(Outcome::Finished(finish)),
            };
            let hear = |owner: &mut Owner, spec: &JobSpec| {
                owner.hear(Intent { spec, ..intent }, (&host, &report), 0, |_| None, now)
            };
            let verdict =
                self.array.tell(member, hear).unwrap_or_else(|| self.array.dismiss(member, number));
            if verdict.order.is_farewell() {
                self.held.remove(&(member, number));
            } else if verdict.grant.is_some()
                && self.held.insert((member, number), true) == Some(false)
            {
                *self.runs.entry(member).or_default() += 1;
            }
        }
        if self.random.random_bool(self.faults) {
            return self.edit(|_| ());
        }
        let page = self.array.draft(&mut self.whole, intent, now);
        if !self.random.random_bool(self.faults) {
            self.ledger.extend(page.clone());
            self.whole.wrote(self.whole.status().clone());
            page.into_iter()
                .for_each(|(index, status)| drop(self.array.wrote(index, status, now.mono)));
        }
        if self.random.random_bool(self.faults) {
            (self.whole, self.array) =
                (Owner::new(self.whole.recorded().clone(), now.mono), Array::default());
            self.ledger
                .iter()
                .for_each(|(&index, status)| self.array.recall(index, status.clone(), now.mono));
        }
    }

    fn finish(&mut self) -> JobStatus {
        for _ in 0..20_000 {
            self.tick();
            let status = self.whole.recorded();
            let asked = (self.spec.rerun, self.spec.rerun_failed);
            let taken = status.array.as_ref().map(|it| (status.rerun, it.rerun_failed));
            if status.phase.is_final() && taken == Some(asked) && self.held.is_empty() {
                return status.clone();
            }
        }
        panic!("it never ended: {:?}", self.whole.status());
    }
}

#[test]
fn through_lost_writes_and_restarts_each_member_runs_once_and_within_the_throttle() {
    for seed in 0..40 {
        let mut rig = Rig::new(json!({"indices": "3-120:3", "maxRunning": 7}), seed, 0.1);
        assert_eq!(rig.finish().phase, Phase::Succeeded);
        assert_eq!(rig.runs, (3..=120).step_by(3).map(|index| (index, 1)).collect(), "seed {seed}");
        assert_eq!(rig.most_held, 7);
    }
}

#[test]
fn only_the_failed_members_run_again_unless_all_are_asked_to() {
    for seed in 0..20 {
        let mut rig = Rig::new(json!({"indices": "0-9"}), seed, 0.1);
        rig.failing = [2, 3, 7].into();
        assert_eq!(rig.finish().message.unwrap(), "3 of 10 members failed: 2-3,7");
        rig.failing.clear();
        rig.edit(|spec| spec.rerun_failed = 1);
        assert_eq!(rig.finish().phase, Phase::Succeeded);
        assert!(rig.runs.values().eq(&[1, 1, 2, 2, 1, 1, 1, 2, 1, 1]));
        rig.edit(|spec| (spec.rerun, spec.array.as_mut().unwrap().indices) = (1, "7-11".into()));
        assert_eq!(rig.finish().array.unwrap().succeeded, 5);
        assert!(rig.runs.values().eq(&[1, 1, 2, 2, 1, 1, 1, 3, 2, 2, 1, 1]));
        assert!(rig.ledger[&7].placements >= 3);
    }
}

#[test]
fn of_a_hundred_thousand_members_few_exist_and_the_status_stays_small() {
    let mut rig = Rig::new(json!({"indices": "1-100000"}), 1, 0.0);
    rig.failing = (0..100_000).step_by(2).collect();
    (0..250).for_each(|_| rig.tick());
    assert!(
        rig.most_held < 4 * WINDOW && rig.runs.len() > 1000,
        "{} {}",
        rig.most_held,
        rig.runs.len()
    );
    rig.edit(|spec| spec.cancel = true);
    let status = rig.finish();
    assert_eq!(status.reason, Some(Failure::Cancelled));
    assert!(serde_json::to_vec(&status).unwrap().len() < 2500);
}

#[test]
fn a_member_that_fails_after_the_failed_were_asked_for_runs_again_too() {
    for seed in 0..40 {
        let mut rig = Rig::new(json!({"indices": "0-3"}), seed, 0.0);
        rig.failing = [3].into();
        while rig.runs.len() < 4 {
            rig.tick();
        }
        rig.edit(|spec| spec.rerun_failed = 1);
        assert_eq!(rig.finish().message.unwrap(), "1 of 4 members failed: 3", "seed {seed}");
        assert_eq!(rig.runs[&3], 2);
    }
}
