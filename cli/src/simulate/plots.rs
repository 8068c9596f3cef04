//! The report's plots, as SVG. Each has a line for the policy and one for the baseline.

use super::{
    Trial,
    summary::{BASELINE, POLICY},
};
use anyhow::Result;
use decent_scheduler::explain::roughly;
use plotters::prelude::*;
use std::collections::BTreeMap;

const POINTS: usize = 200;
const DAY: f64 = 86_400.0;
/// Told apart with any kind of colour vision.
const LINES: [(&str, RGBColor); 2] =
    [(POLICY, RGBColor(0, 114, 178)), (BASELINE, RGBColor(230, 159, 0))];

type Line = Vec<(f64, f64)>;

fn plot(
    lines: [Line; 2],
    (x_name, y_name): (&str, &str),
    x_label: fn(&f64) -> String,
) -> Result<String> {
    let points = || lines.iter().flatten();
    let left = points().map(|point| point.0).fold(f64::MAX, f64::min);
    let right = points().map(|point| point.0).fold(left + 1e-3, f64::max);
    let top = points().map(|point| point.1).fold(1e-3, f64::max) * 1.05;
    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, (560, 320)).into_drawing_area();
    let mut chart = ChartBuilder::on(&area)
        .margin(16)
        .x_label_area_size(44)
        .y_label_area_size(56)
        .build_cartesian_2d(left..right, 0.0..top)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(RGBColor(228, 231, 236))
        .label_style(("sans-serif", 15))
        .x_labels(8)
        .y_labels(6)
        .x_desc(x_name)
        .y_desc(y_name)
        .x_label_formatter(&x_label)
        .y_label_formatter(&plain)
        .draw()?;
    for (line, (_, colour)) in lines.into_iter().zip(LINES).rev() {
        let dots = if line.len() < 40 { 3 } else { 0 };
        chart.draw_series(LineSeries::new(line, colour.stroke_width(2)).point_size(dots))?;
    }
    area.present()?;
    drop((chart, area));
    Ok(svg)
}

/// In HTML, once for all the plots.
pub fn legend() -> String {
    let key = |(name, RGBColor(red, green, blue))| {
        format!("<span style=\"color: rgb({red} {green} {blue})\">━━</span> {name}")
    };
    LINES.map(key).join(" &emsp; ")
}

fn plain(value: &f64) -> String {
    ((value * 1000.0).round() / 1000.0).to_string()
}

pub fn by_size(trials: [&Trial; 2]) -> Result<String> {
    let line = |trial: &Trial| {
        let mut classes = BTreeMap::<u32, (f64, f64)>::new();
        for fate in &trial.fates {
            let (hours, jobs) =
                classes.entry(fate.job.size.next_power_of_two().ilog2()).or_default();
            (*hours, *jobs) = (*hours + fate.turnaround as f64 / 3600.0, *jobs + 1.0);
        }
        classes.into_iter().map(|(class, (hours, jobs))| (class.into(), hours / jobs)).collect()
    };
    let whole =
        |class: &f64| if class.fract() == 0.0 { class.exp2().to_string() } else { String::new() };
    plot(trials.map(line), ("Nodes, up to", "Hours"), whole)
}

pub fn turnarounds(trials: [&Trial; 2]) -> Result<String> {
    let line = |trial: &Trial| {
        let mut times: Vec<u64> = trial.fates.iter().map(|fate| fate.turnaround).collect();
        times.sort_unstable();
        let point = |step| {
            (
                (times[(times.len() - 1) * step / POINTS] as f64).log10(),
                100.0 * step as f64 / POINTS as f64,
            )
        };
        (0..=POINTS).map(point).collect()
    };
    plot(trials.map(line), ("Turnaround, on a log scale", "Percent of jobs"), |power| {
        roughly(10_f64.powf(*power))
    })
}

pub fn waiting(trials: [&Trial; 2]) -> Result<String> {
    let line = |trial: &Trial| {
        let spells =
            trial.fates.iter().map(|fate| (fate.job.submit, fate.job.submit + fate.wait, 1.0));
        over_time(trials, spells)
    };
    plot(trials.map(line), ("Day", "Jobs that have not started"), plain)
}

pub fn in_use(trials: [&Trial; 2], nodes: u64) -> Result<String> {
    let line = |trial: &Trial| {
        let segments = trial.schedule.segments.iter();
        over_time(
            trials,
            segments.map(|run| (run.start, run.end, 100.0 * f64::from(run.size) / nodes as f64)),
        )
    };
    plot(trials.map(line), ("Day", "Percent of all nodes"), plain)
}

/// The mean, in each stretch of time, of amounts that each last from one second to another.
fn over_time(trials: [&Trial; 2], spells: impl Iterator<Item = (u64, u64, f64)>) -> Line {
    let first = trials[0].fates.iter().map(|fate| fate.job.submit).min().unwrap_or(0);
    let last =
        trials.iter().filter_map(|trial| trial.schedule.segments.last()).map(|run| run.end).max();
    let step = (last.unwrap_or(first) - first) / (POINTS / 2) as u64 + 1;
    let mut sums = [0.0; POINTS / 2];
    for (from, to, amount) in spells.map(|(from, to, amount)| (from - first, to - first, amount)) {
        for at in from / step..=to / step {
            sums[at as usize] += amount * (to.min((at + 1) * step) - from.max(at * step)) as f64;
        }
    }
    let point = |(at, sum): (u64, f64)| ((first + at * step) as f64 / DAY, sum / step as f64);
    (0..).zip(sums).map(point).collect()
}
