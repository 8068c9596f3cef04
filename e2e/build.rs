//! These are in no package registry, so their tests are ignored unless they are on PATH.

fn main() {
    println!("cargo::rerun-if-env-changed=PATH");
    let path = std::env::var_os("PATH").unwrap_or_default();
    let marks: [(_, &[_]); 4] = [
        ("dmtcp", &["dmtcp_launch"]),
        ("mana", &["mana_launch"]),
        ("torque", &["qsub", "../sbin/trqauthd"]),
        ("openpbs", &["qsub", "../sbin/pbs_comm"]),
    ];
    for (name, files) in marks {
        let dir = std::env::split_paths(&path)
            .find(|dir| files.iter().all(|file| dir.join(file).is_file()));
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
