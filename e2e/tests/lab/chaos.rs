//! Many jobs under random faults. `make chaos` runs it at full size.

use crate::{harness::*, ledger::Line};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use std::collections::BTreeMap;

const SITES: [&str; 3] = ["a", "b", "c"];
const FAULTS: [&str; 8] = [
    "kill-node",
    "kill-slurmctld",
    "kill-agent",
    "kill-operator",
    "kill-apiserver",
    "kill-site",
    "cut",
    "cut one link",
];
const STEPS: u32 = 60;

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

fn repair(lab: &Lab) {
    lab.ctl("heal");
    SITES.iter().for_each(|site| drop(lab.ctl(&format!("start {site}"))));
}

#[test]
fn under_random_faults_no_job_is_lost_or_makes_progress_on_two_clusters() {
    let [count, faults, seed] = [("CHAOS_JOBS", 32), ("CHAOS_FAULTS", 8), ("CHAOS_SEED", 1)]
        .map(|(name, default)| setting(name, default));
    let (lab, ledger, mut random) =
        (lab_alone(), Ledger::new(), StdRng::seed_from_u64(seed as u64));
    let mut kinds: Vec<&str> = FAULTS.into_iter().cycle().take(faults).collect();
    kinds.shuffle(&mut random);
    let (mut jobs, mut broken) = (Vec::new(), [false; 3]);
    for (round, kind) in kinds.into_iter().enumerate() {
        let whole: Vec<usize> = (0..3).filter(|&site| !broken[site]).collect();
        while jobs.len() < count * (round + 1) / faults {
            let (name, origin) =
                (format!("job-{}", jobs.len()), SITES[whole[jobs.len() % whole.len()]]);
            let mut spec = ledger.counter(&name, random.random_range(1..=2), STEPS);
            (spec["resources"], spec["retries"]) = (json!({"cpusPerTask": 4}), 100.into());
            lab.apply(origin, &job(&name, spec));
            jobs.push((name, origin));
        }
        // Faults are timed by the dice, and not by anything that the product does.
        std::thread::sleep(Duration::from_millis(random.random_range(0..3_000)));
        let victim = whole[random.random_range(0..whole.len())];
        let (site, other) = (SITES[victim], SITES[(victim + 1) % 3]);
        let fault = match kind {
            "kill-node" => format!("kill-node {site}{}", random.random_range(1..=4)),
            "cut one link" => format!("cut {site} {other}"),
            _ => format!("{kind} {site}"),
        };
        println!("fault {}: {fault}", round + 1);
        lab.ctl(&fault);
        broken[victim] = true;
        let outlasts_a_lease =
            matches!(kind, "kill-site" | "cut") || kind == "kill-agent" && random.random_bool(0.5);
        std::thread::sleep(
            Duration::from_millis(random.random_range(0..3_000))
                + u32::from(outlasts_a_lease) * (LEASE + LEASE / 4),
        );
        if broken.iter().filter(|broken| **broken).count() > 1 || random.random_bool(0.4) {
            repair(&lab);
            broken = [false; 3];
        }
    }
    repair(&lab);

    let (mut attempts, mut moved) = (0, 0);
    for (name, origin) in &jobs {
        lab.await_status(origin, name, |status| status.phase.is_final());
        let mut runs = BTreeMap::<(u32, u32), Vec<Line>>::new();
        ledger
            .lines(name)
            .into_iter()
            .for_each(|line| runs.entry((line.placement, line.run)).or_default().push(line));
        let mut reached = 0;
        for lines in runs.values() {
            assert!(lines.iter().any(|line| line.step <= reached + 1), "{name} skipped work");
            assert!(lines.iter().all(|line| line.cluster == lines[0].cluster));
            reached = lines.iter().map(|line| line.step).fold(reached, u32::max);
        }
        assert_eq!(reached, STEPS, "{name} was lost");
        ledger.assert_never_doubled(name);
        // An attempt that resumes from the last step takes no more, and so is not in the ledger.
        let result = read(lab.outputs(origin, name), "result");
        let (attempt, steps) = result.trim().split_once(' ').unwrap();
        let attempt = attempt
            .split_once('.')
            .map(|(placement, run)| (placement.parse().unwrap(), run.parse().unwrap()));
        assert!(
            steps == STEPS.to_string() && attempt.as_ref() >= runs.keys().last(),
            "{name} has the result of a replaced attempt"
        );
        attempts += runs.len();
        moved +=
            usize::from(runs.keys().next().map(|run| run.0) != runs.keys().last().map(|run| run.0));
    }
    println!(
        "{count} jobs finished through {faults} faults, in {attempts} attempts; {moved} ran on more than one cluster"
    );
}
