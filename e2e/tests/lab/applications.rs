//! Real programs that lose their cluster, and finish on another at another size.
//!
//! Up to the checkpoint a run must match an undisturbed one bit for bit. With another number of
//! ranks it can only be close, so it is compared 100 steps on. The starting step is checked too,
//! since a silent rerun from zero would pass both.

use crate::harness::*;

/// Runs a job from a on 2 nodes of b, cuts b's power once `enough` is saved, and lets it finish on
/// 4 nodes of c. Returns its outputs.
fn survive(
    lab: &Lab,
    name: &str,
    mut spec: Value,
    enough: impl Fn(&Path) -> bool,
) -> tempfile::TempDir {
    occupy(lab, "b", 2);
    spec["shapes"] = json!([{"nodes": 2, "walltime": "20m"}, {"nodes": 4, "walltime": "12m"}]);
    start_on(lab, name, spec, "b", &["c"]);
    let saved = tempfile::tempdir().unwrap();
    until("a checkpoint", || {
        lab.decent("a", &format!("get --checkpoint {name} {}", saved.path().display())).is_ok()
            && enough(saved.path())
    });
    lab.ctl("kill-site b");

    let status = lab.await_phase("a", name, Phase::Succeeded);
    let attempts: Vec<_> = status
        .attempts
        .iter()
        .map(|attempt| (&*attempt.subsystem, attempt.nodes, attempt.restored_from.is_some()))
        .collect();
    assert_eq!(
        (attempts, endings(&status)),
        (vec![("b", 2, false), ("c", 4, true)], vec![Ending::ClusterLost, Ending::Succeeded])
    );
    lab.outputs("a", name)
}

fn input(map: &str, file: &str) -> Value {
    json!([{"path": file, "configMap": {"name": map, "key": file}}])
}

/// Each line that begins with a whole number of steps, as that step and the numbers after it.
fn series(text: &str, columns: usize) -> Vec<(u32, Vec<f64>)> {
    let row = |line: &str| {
        let numbers: Vec<f64> =
            line.split_whitespace().map(|word| word.parse().ok()).collect::<Option<_>>()?;
        (numbers.len() == columns).then(|| (numbers[0].round() as u32, numbers[1..].to_vec()))
    };
    text.lines().filter_map(row).collect()
}

#[track_caller]
fn assert_close(
    found: &[(u32, Vec<f64>)],
    expected: &[(u32, Vec<f64>)],
    step: u32,
    tolerance: f64,
) {
    let [found, expected] = [found, expected].map(|rows| {
        &rows.iter().rfind(|row| row.0 == step).unwrap_or_else(|| panic!("no step {step}")).1
    });
    for (found, expected) in found.iter().zip(expected) {
        assert!(
            ((found - expected) / expected).abs() <= tolerance,
            "at step {step}: {found}, not {expected}"
        );
    }
}

#[test]
fn lammps_resumes_on_another_cluster_at_another_size() {
    let (lab, deck) = (lab_alone(), repo().join("e2e/decks/in.melt"));
    lab.kubectl("a", &format!("create configmap lammps --from-file={}", deck.display()));
    // On b it is given more steps than it can take, so the power cut always finds it running.
    let script = r#"set -e
        [[ -z $DECENT_RESUMED ]] || resume="-var resume 1 -var from last.restart"
        steps=1000000; [[ $DECENT_SUBSYSTEM == b ]] || steps=$(( ($(<reached.b) / 100 + 5) * 100 ))
        log=log.$DECENT_SUBSYSTEM.$(ls log.* 2>/dev/null | wc -l)
        $DECENT_MPIRUN lmp -in in.melt -log $log -var steps $steps -var every 1000000 $resume
        [[ -e DONE ]] || grep -oP 'halt met on step \K[0-9]+' $log >reached.$DECENT_SUBSYSTEM"#;
    let policy = json!({"stopFile": "STOP", "interval": "3s"});
    let spec = json!({"script": script, "software": ["lammps"], "inputs": input("lammps", "in.melt"), "checkpoint": policy});
    let outputs = survive(&lab, "lammps", spec, |saved| saved.join("log.b.1").exists());
    assert_eq!(read(&outputs, "DONE"), "DONE\n");

    let logs = |cluster: &str| {
        let names =
            files(&outputs).into_iter().filter(|name| name.starts_with(&format!("log.{cluster}.")));
        let mut rows: Vec<_> = names.flat_map(|name| series(&read(&outputs, &name), 5)).collect();
        rows.sort_by_key(|row| row.0);
        rows
    };
    let (before, after) = (logs("b"), logs("c"));
    let resumed_at: u32 = read(&outputs, "reached.b").trim().parse().unwrap();
    assert!(
        resumed_at > 0 && after[0].0 == resumed_at,
        "b reached {resumed_at}, and c began at {}",
        after[0].0
    );

    let (reference, compared) =
        (tempfile::tempdir().unwrap(), (resumed_at + 100).next_multiple_of(100));
    let run = format!(
        "srun -N2 --chdir={} lmp -in {} -var steps {compared} -var every 1000000",
        reference.path().display(),
        deck.display()
    );
    let expected = series(&lab.shell("a", &run), 5);
    assert_close(&before, &expected, resumed_at / 100 * 100 - 100, 0.0);
    assert_close(&after, &expected, compared, 1e-10);
}

#[test]
fn gromacs_resumes_on_another_cluster_at_another_size() {
    let (lab, scratch) = (lab_alone(), tempfile::tempdir().unwrap());
    let (deck, dir) = (repo().join("examples/gromacs"), scratch.path().display());
    lab.shell("a", &format!("cd {dir}; sh {}/prep.sh; gmx -quiet convert-tpr -s md.tpr -nsteps 8000 -o long.tpr; mv long.tpr md.tpr", deck.display()));
    lab.kubectl("a", &format!("create configmap water --from-file={dir}/md.tpr"));
    let mdrun = "gmx_mpi -quiet mdrun -deffnm md -ntomp 1 -reprod -cpi md.cpt";
    let policy = json!({"crashSafe": true, "stopSignal": "TERM", "interval": "1s"});
    let spec = json!({"script": format!("$DECENT_MPIRUN {mdrun} -cpt 0.01"), "software": ["gromacs"], "inputs": input("water", "md.tpr"), "checkpoint": policy});
    let outputs = survive(&lab, "gromacs", spec, |saved| saved.join("md.cpt").exists());
    assert!(outputs.path().join("md.gro").exists());

    let log = lab.decent("a", "logs gromacs").unwrap();
    let resumed_at: u32 = log
        .split("continuing from step ")
        .nth(1)
        .and_then(|rest| rest.split(',').next()?.parse().ok())
        .expect(&log);
    assert!(resumed_at > 0 && resumed_at < 7_800, "it resumed at step {resumed_at}");

    let compared = (resumed_at + 100).next_multiple_of(100);
    lab.shell("a", &format!("srun -N2 --chdir={dir} {mdrun} -nsteps {compared}"));
    let energies = |dir: &Path| {
        let extract = "echo Potential | gmx -quiet energy -f md.edr -xvg none -dp -o e.xvg >/dev/null; awk '{ print $1 / 0.002, $2 }' e.xvg";
        series(&lab.shell("a", &format!("cd {}; {extract}", dir.display())), 2)
    };
    let (found, expected) = (energies(outputs.path()), energies(scratch.path()));
    assert_eq!(
        found.iter().map(|row| row.0).collect::<Vec<_>>(),
        (0..=8_000).step_by(100).collect::<Vec<_>>()
    );
    assert_close(&found, &expected, (resumed_at - 1) / 100 * 100, 0.0);
    assert_close(&found, &expected, compared, 1e-4);
}

#[test]
fn the_demo_passes_its_own_checks() {
    let (_machine, parent) = (lab_alone(), tempfile::tempdir().unwrap());
    let dir = parent.path().join("lab");
    let story = output(
        std::process::Command::new(repo().join("e2e/demo"))
            .env("DECENT_BIN", binaries())
            .env("LAB", &dir),
        "",
    )
    .unwrap();
    assert_says(&story, "Checked: 100 steps later");
    assert!(!dir.exists());
}

#[test]
fn the_pages_on_programs_work() {
    let lab = lab_alone();
    ["torchrun", "gromacs", "lammps"].iter().for_each(|page| crate::manual::follow(&lab, page));
}
