//! The task pages, run as they are written.

use crate::harness::*;
use std::process::Command;

/// The text of each fenced block in this language.
fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// Its `sh` blocks must print each line of its `text` blocks, and its listings must be of the examples.
fn follow(lab: &Lab, name: &str) {
    let (page, dir) =
        (read(repo(), &format!("docs/tasks/{name}.md")), tempfile::tempdir().unwrap());
    let examples =
        lab.shell("a", &format!("find {}/examples -type f -exec cat {{}} +", repo().display()));
    for listing in [blocks(&page, "bash"), blocks(&page, "yaml")].concat() {
        assert!(examples.contains(listing), "this is not in examples/:\n{listing}");
    }
    let (lab_dir, from) = (lab.dir.display(), repo().display());
    let script = format!(
        "source {lab_dir}/env; cp -r {from}/examples/. .\n{}",
        blocks(&page, "sh").concat()
    );
    let mut bash = Command::new("timeout");
    bash.args(["200", "bash", "-ec", &script])
        .current_dir(&dir)
        .env("KUBECONFIG", lab.kubeconfig("a"));
    let printed = output(bash.env("KUBECACHEDIR", dir.path().join("cache")), "")
        .unwrap_or_else(|error| panic!("{name}: {error}"));
    let expected = blocks(&page, "text").concat();
    assert!(!expected.is_empty());
    expected.lines().for_each(|line| assert_says(&printed, line));
}

#[test]
fn the_pages_on_scripts_sweeps_and_pipelines_work() {
    let lab = lab();
    ["first-job", "from-batch", "sweeps", "pipelines"].iter().for_each(|page| follow(&lab, page));
}

#[test]
fn the_pages_on_programs_work() {
    let lab = lab_alone();
    ["torchrun", "gromacs", "lammps"].iter().for_each(|page| follow(&lab, page));
}
