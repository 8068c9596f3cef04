//! Describing this node, for telling where its processes can be restored.

use anyhow::Result;
use decent_model::Platform;
use procfs::Current;
use std::process::Command;

/// The x86 flags that name instructions which a program may use. The rest are about the machine.
const INSTRUCTIONS: [&str; 22] = [
    "sse", "ssse", "avx", "amx", "fma", "bmi", "f16c", "aes", "vaes", "sha_ni", "gfni", "xsave",
    "adx", "rdrand", "rdseed", "popcnt", "movbe", "pclmul", "vpclmul", "fsgsbase", "abm", "cx16",
];

pub fn platform(dmtcp: &str) -> Result<Platform> {
    let (system, cpus) = (rustix::system::uname(), procfs::CpuInfo::current()?);
    let x86 = cpus.get_field(0, "flags").unwrap_or_default().split_whitespace();
    let x86 = x86.filter(|flag| INSTRUCTIONS.iter().any(|name| flag.starts_with(name)));
    let mut flags: Vec<&str> =
        x86.chain(cpus.get_field(0, "Features").unwrap_or_default().split_whitespace()).collect();
    flags.sort_unstable();
    let libc = Command::new("getconf").arg("GNU_LIBC_VERSION").output()?.stdout;
    let kernel = procfs::KernelVersion::current()?;
    Ok(Platform {
        arch: system.machine().to_string_lossy().into_owned(),
        cpu: flags.join(" "),
        kernel: format!("{}.{}", kernel.major, kernel.minor),
        libc: String::from_utf8_lossy(&libc).trim().to_owned(),
        dmtcp: dmtcp.to_owned(),
    })
}
