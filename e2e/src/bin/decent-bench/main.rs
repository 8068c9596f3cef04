//! The benchmarks, each beside its baseline from the same run. docs/performance.md gives the methods.
//! Arguments name the parts to run; the default is all.

mod checkpoints;
mod control_plane;
mod gauges;
mod planning_pass;
mod simulations;
mod slurm_slice;
mod transfers;

use simulations::Traces;

const PARTS: [&str; 7] = [
    "checkpoints",
    "control-plane",
    "failures",
    "planning-pass",
    "simulations",
    "slurm-slice",
    "transfers",
];

fn main() {
    let asked: Vec<String> = std::env::args().skip(1).collect();
    assert!(asked.iter().all(|part| PARTS.contains(&part.as_str())), "the parts are {PARTS:?}");
    for part in
        PARTS.into_iter().filter(|part| asked.is_empty() || asked.iter().any(|it| it == part))
    {
        println!("\n## {part}");
        match (part, Traces::find()) {
            ("checkpoints", _) => checkpoints::run(),
            ("failures", Ok(traces)) => simulations::failures(&traces),
            ("control-plane", _) => control_plane::run(),
            ("transfers", _) => transfers::run(),
            ("planning-pass", _) => planning_pass::run(),
            ("simulations", Ok(traces)) => simulations::run(&traces),
            (_, Ok(traces)) => slurm_slice::run(&traces),
            (_, Err(why)) => println!("SKIPPED {part}: {why}"),
        }
    }
}

/// The first row of a Markdown table, with its cells between bars.
fn heading(cells: &str) {
    println!("\n| {cells} |\n|{}", "---|".repeat(cells.split('|').count()));
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}
