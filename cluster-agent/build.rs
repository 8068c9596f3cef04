//! Builds the DMTCP plugin, which the agent carries inside it. Cargo has no stable way to depend on a
//! shared library's file.

use std::{env, path::Path, process::Command};

fn main() {
    let var = |name| env::var(name).unwrap_or_else(|_| panic!("cargo did not set {name}"));
    let (out, target) = (var("OUT_DIR"), var("TARGET"));
    println!("cargo::rerun-if-changed=../ckpt-sidecar/plugin");
    println!("cargo::rerun-if-changed=../Cargo.lock");
    let mut cargo = Command::new(var("CARGO"));
    cargo.args([
        "build",
        "--release",
        "--locked",
        "--package",
        "decent-dmtcp",
        "--target",
        &target,
        "--target-dir",
        &out,
    ]);
    let built = cargo.env_remove("RUSTC_WORKSPACE_WRAPPER").status();
    assert!(built.is_ok_and(|status| status.success()), "the plugin did not build");
    println!(
        "cargo::rustc-env=PLUGIN={}",
        Path::new(&out).join(target).join("release/libdecent_dmtcp.so").display()
    );
}
