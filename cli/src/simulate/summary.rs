//! A simulation's figures, beside the baseline's.

use super::Trial;
use crate::table::Table;
use decent_scheduler::sim::{Setup, failures::Wastes, figures::Figures};
use serde::Serialize;
use std::fmt;

pub const BASELINE: &str = "Rigid EASY";
pub const POLICY: &str = "This policy";

#[derive(Serialize)]
pub struct Summary {
    pub policy: String,
    pub clusters: usize,
    /// The baseline's mean turnaround over the policy's.
    pub gain: f64,
    pub ours: Comparison,
    pub others: Option<Comparison>,
    pub moves: u64,
    pub messages_per_site: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failures: Option<Wastes>,
}

#[derive(Serialize)]
pub struct Comparison {
    pub policy: Figures,
    pub baseline: Figures,
}

impl Summary {
    pub fn new(
        policy: String,
        setup: &Setup,
        clusters: usize,
        trial: &Trial,
        baseline: &Trial,
    ) -> Self {
        let compare = |ours: bool| {
            let of = |trial: &Trial| {
                Figures::of(trial.fates.iter().filter(|fate| setup.is_ours(&fate.job) == ours))
            };
            Comparison { policy: of(trial), baseline: of(baseline) }
        };
        let ours = compare(true);
        Self {
            policy,
            clusters,
            gain: ours.gain(),
            ours,
            others: Some(compare(false)).filter(|others| others.policy.jobs > 0),
            moves: trial.schedule.moves,
            messages_per_site: trial.schedule.messages / clusters as u64,
            failures: None,
        }
    }

    pub fn headline(&self) -> String {
        let (jobs, plural) = (self.ours.policy.jobs, if self.clusters == 1 { "" } else { "s" });
        format!(
            "Simulated gain in mean turnaround: {:.2}×, for {jobs} jobs on {} cluster{plural}.",
            self.gain, self.clusters
        )
    }

    pub fn waste_table(&self) -> Option<Table<4>> {
        let Wastes { none, hourly, ours } = self.failures?;
        let mut table =
            Table::new(["With node failures", "Wasted node-hours", "Failures", "Runs given up"]);
        for (name, waste) in [
            ("No checkpoints", none),
            ("Hourly checkpoints", hourly),
            ("The default interval", ours),
        ] {
            let [hours, failures, given_up] = [waste.node_hours, waste.failures, waste.given_up]
                .map(|figure| format!("{figure:.1}"));
            table.push([name.into(), hours, failures, given_up]);
        }
        Some(table)
    }

    pub fn table(&self) -> Table<4> {
        let mut table = Table::new(["", BASELINE, POLICY, "Ratio"]);
        let mut row =
            |what: &str, of: &Comparison, decimals: usize, figure: fn(&Figures) -> f64| {
                let (before, after) = (figure(&of.baseline), figure(&of.policy));
                let ratio =
                    if before > 0.0 { format!("{:.2}", after / before) } else { "-".into() };
                table.push([
                    what.into(),
                    format!("{before:.decimals$}"),
                    format!("{after:.decimals$}"),
                    ratio,
                ]);
            };
        row("Mean turnaround, s", &self.ours, 0, |it| it.mean_turnaround);
        row("Mean wait, s", &self.ours, 0, |it| it.mean_wait);
        row("99th percentile turnaround, s", &self.ours, 0, |it| it.p99_turnaround as f64);
        row("Worst turnaround, s", &self.ours, 0, |it| it.worst_turnaround as f64);
        row("Mean slowdown", &self.ours, 1, |it| it.mean_slowdown);
        row("Node-hours", &self.ours, 0, |it| it.node_seconds as f64 / 3600.0);
        if self.ours.policy.reshapes > 0 {
            row("Stops at a checkpoint", &self.ours, 0, |it| it.reshapes as f64);
        }
        if let Some(others) = &self.others {
            row("Other users' mean turnaround, s", others, 0, |it| it.mean_turnaround);
        }
        if self.clusters > 1 {
            for (what, count) in [
                ("Moves between clusters", self.moves),
                ("Messages for each site", self.messages_per_site),
            ] {
                table.push([what.into(), "0".into(), count.to_string(), "-".into()]);
            }
        }
        table
    }
}

impl Comparison {
    pub fn gain(&self) -> f64 {
        if self.policy.jobs == 0 {
            1.0
        } else {
            self.baseline.mean_turnaround / self.policy.mean_turnaround
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let waste = self.waste_table().map(|table| format!("{table}\n")).unwrap_or_default();
        write!(out, "Policy: {}\n\n{}\n{waste}{}\n", self.policy, self.table(), self.headline())
    }
}
