//! What is shipped. `make test-release` builds it, and runs these.

use crate::{harness::*, helm};
use std::process::Command;

fn run(line: &str) -> String {
    output(Command::new("bash").args(["-ec", line]).current_dir(repo()), "").unwrap()
}

#[test]
#[ignore = "it needs a release build: make test-release"]
fn the_archive_runs_on_glibc_2_28_and_with_the_packaged_chart_runs_a_job() {
    let dir = tempfile::tempdir().unwrap();
    let (bin, libraries) = (dir.path().display(), "$(echo .tools/glibc/*/sysroot/lib64)");
    run(&format!(
        "tar -xzf dist/decentsched-*-linux-*.tar.gz --strip-components 1 -C {bin}; cp {}/lab-gate {bin}",
        binaries().display()
    ));
    let lab = Lab::up_from(dir.path(), "--sites 2 --nodes 2 --pods a");
    helm::install(&lab, &repo().join(run("ls dist/decentsched-?.?.?.tgz").trim()));

    let set_down = format!("{}/a/home/.decentsched/programs/*", lab.dir.display());
    let needed = run(&format!(
        "objdump -T {bin}/decent* {set_down}/* | grep -oP 'GLIBC_2\\.\\K[0-9]+' | sort -n | tail -1"
    ));
    assert!(needed.trim().parse::<u32>().unwrap() <= 28, "{needed}");
    let old = format!("{libraries}/ld-linux*.so.? --library-path {libraries}:.tools/glibc/lib");
    assert_says(&run(&format!("{old} {libraries}/libc.so.6")), "version 2.28");
    assert_says(&run(&format!("{old} {bin}/decent-agent --version")), "decent-agent");
}

#[test]
#[ignore = "it needs a release build: make test-release"]
fn cargo_install_gives_programs_that_run_a_job() {
    let dir = tempfile::tempdir().unwrap();
    let (root, from) = (dir.path().display(), repo().display());
    run(&format!("cd {root}; CARGO_TARGET_DIR={root}/target cargo install --quiet --locked --root . --git file://{from} decent decent-operator decent-agent
        rm -r target; cp {}/lab-gate bin", binaries().display()));
    let lab = Lab::up_from(&dir.path().join("bin"), "--sites 1 --nodes 1");
    let said = lab.shell("a", "type -p decent; decent submit -t 5 --wait --checkpoint files --wrap 'decent-ckpt commit; echo saved'; decent logs wrap");
    assert!(said.starts_with(&format!("{root}/bin/")) && said.ends_with("saved\n"), "{said}");
}
