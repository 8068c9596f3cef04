//! A large file's way from one job to the next, beside curl over TLS on the same links.

use crate::{heading, verdict};
use decent_e2e::*;
use decent_model::Phase;
use serde_json::json;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

const BYTES: u64 = 2 << 30;

fn clock() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

/// The seconds from the first job's end on b until a holds its file, and from then until the second starts on c.
fn ours(lab: &Lab, file: &str, round: u32) -> [f64; 2] {
    let [first, second] = ["first", "second"].map(|name| format!("{name}-{round}"));
    let (inputs, on) =
        (json!([{"path": ".", "job": {"name": first}}]), |site| json!({"subsystems": [site]}));
    lab.apply("a", &job(&second, json!({"script": format!("echo $EPOCHREALTIME; cmp data {file}"), "inputs": inputs, "placement": on("c")})));
    lab.apply(
        "a",
        &job(
            &first,
            json!({"script": format!("ln {file} data; echo $EPOCHREALTIME"), "placement": on("b")}),
        ),
    );
    lab.await_phase("a", &first, Phase::Succeeded);
    let held = clock();
    lab.await_phase("a", &second, Phase::Succeeded);
    let [ended, began] = [&first, &second].map(|name| {
        lab.decent("a", &format!("logs {name}")).unwrap().trim().parse::<f64>().unwrap()
    });
    [held - ended, began - held]
}

pub fn run() {
    let lab = Lab::up("");
    let web = lab.start_web("b");
    let (file, ca) =
        (web.join("files/data").display().to_string(), web.join("ca.pem").display().to_string());
    let mut rounds: [Vec<f64>; 3] = Default::default();
    for round in 0..3 {
        // New bytes each time, so that no cache has any.
        lab.shell("b", &format!("rm -f {file}; head -c {BYTES} /dev/urandom >{file}; sync"));
        let began = Instant::now();
        lab.shell("a", &format!("curl -sSf --cacert {ca} -o ~/data https://10.77.0.2:4443/data"));
        rounds[0].push(began.elapsed().as_secs_f64());
        lab.shell("a", "sync");
        ours(&lab, &file, round)
            .into_iter()
            .zip(&mut rounds[1..])
            .for_each(|(seconds, all)| all.push(seconds));
        lab.shell("a", "rm ~/data");
    }
    let [curl, out, back] = rounds.map(|mut all| {
        all.sort_by(f64::total_cmp);
        all[1]
    });
    heading(
        "2 GiB that will not compress, median of 3 | Seconds | MB/s | Of curl's speed | Half of it",
    );
    let rows = [
        ("curl from nginx, b to a", curl),
        ("From a job's end on b until the origin a holds its outputs", out),
        ("From then until the next job starts on c", back),
        ("Both together", out + back),
    ];
    for (at, (what, seconds)) in rows.into_iter().enumerate() {
        let met = if at == 0 { "" } else { verdict(curl / seconds >= 0.5) };
        println!(
            "| {what} | {seconds:.1} | {:.0} | {:.2} | {met} |",
            BYTES as f64 / 1e6 / seconds,
            curl / seconds
        );
    }
}
