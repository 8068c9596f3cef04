//! DMTCP and MANA are in no package registry, so their tests are ignored unless they are on PATH.

fn main() {
    println!("cargo::rerun-if-env-changed=PATH");
    let path = std::env::var_os("PATH").unwrap_or_default();
    for name in ["dmtcp", "mana"] {
        let dir =
            std::env::split_paths(&path).find(|dir| dir.join(format!("{name}_launch")).is_file());
        println!("cargo::rustc-check-cfg=cfg({name})");
        if dir.is_some() {
            println!("cargo::rustc-cfg={name}");
        }
        // The tests may run under sudo, with another PATH.
        println!(
            "cargo::rustc-env={}_BIN={}",
            name.to_uppercase(),
            dir.unwrap_or_default().display()
        );
    }
}
