//! The report: one page that needs no other file, and runs no script.

use super::{
    Trial, plots,
    summary::{BASELINE, Comparison, POLICY, Summary},
};
use crate::table::Table;
use anyhow::Result;
use decent_scheduler::sim::{Cluster, figures::Figures};
use html_escape::encode_text;

pub fn page(
    summary: &Summary,
    names: &[String],
    clusters: &[Cluster],
    trials: [&Trial; 2],
) -> Result<String> {
    let nodes: u64 = clusters.iter().map(|cluster| u64::from(cluster.workload.nodes)).sum();
    let figure = |(caption, svg): (&str, String)| {
        format!(
            "<figure><figcaption>{caption}</figcaption><div role=\"img\" aria-label=\"{caption}\">{svg}</div></figure>\n"
        )
    };
    let figures = [
        ("Mean turnaround by logged size", plots::by_size(trials)?),
        ("Jobs done within a turnaround", plots::turnarounds(trials)?),
        ("Jobs waiting", plots::waiting(trials)?),
        ("Nodes in use", plots::in_use(trials, nodes)?),
    ];
    Ok(format!(
        include_str!("report.html"),
        headline = encode_text(&summary.headline()),
        policy = encode_text(&summary.policy),
        summary =
            html(&summary.table()) + &summary.waste_table().as_ref().map(html).unwrap_or_default(),
        legend = plots::legend(),
        figures = figures.map(figure).concat(),
        clusters = html(&by_cluster(names, clusters, trials)),
    ))
}

fn by_cluster(names: &[String], clusters: &[Cluster], trials: [&Trial; 2]) -> Table<6> {
    let mut table = Table::new(["Cluster", "Nodes", "Jobs", BASELINE, POLICY, "Gain"]);
    let mut first = 0;
    for (index, (name, Cluster { workload, .. })) in names.iter().zip(clusters).enumerate() {
        let jobs = workload.jobs.len();
        let [policy, baseline] = trials.map(|trial| Figures::of(&trial.fates[first..first + jobs]));
        first += jobs;
        table.push([
            format!("{index}: {name}"),
            workload.nodes.to_string(),
            jobs.to_string(),
            format!("{:.0}", baseline.mean_turnaround),
            format!("{:.0}", policy.mean_turnaround),
            format!("{:.2}×", Comparison { policy, baseline }.gain()),
        ]);
    }
    table
}

fn html<const N: usize>(table: &Table<N>) -> String {
    let row = |(index, cells): (usize, &[String; N])| {
        let tag = if index == 0 { "th" } else { "td" };
        let cells = cells.iter().map(|cell| format!("<{tag}>{}</{tag}>", encode_text(cell)));
        format!("<tr>{}</tr>\n", cells.collect::<String>())
    };
    format!("<table>\n{}</table>", table.0.iter().enumerate().map(row).collect::<String>())
}
