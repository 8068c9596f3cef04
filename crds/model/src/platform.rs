//! What a cluster can checkpoint, and where a process's memory can be restored.

use crate::{JobSpec, Mpi};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, fmt};

/// These add registers. A restored C library has sized its buffers for the old ones, so they must
/// be neither gained nor lost.
const REGISTER_FEATURES: [&str; 4] = ["avx", "avx512f", "amx_tile", "sve"];

/// What a process takes for granted of its machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Platform {
    /// The architecture, such as x86_64.
    pub arch: String,
    /// The extensions of its instruction set, separated by spaces.
    pub cpu: String,
    /// The kernel's major and minor version.
    pub kernel: String,
    /// The C library and its version.
    pub libc: String,
    /// DMTCP's version.
    pub dmtcp: String,
}

impl Platform {
    /// Why processes that were saved on this platform cannot be restored on another.
    pub fn clash(&self, there: &Self) -> Option<String> {
        let parts = [
            ("architecture", &self.arch, &there.arch),
            ("kernel", &self.kernel, &there.kernel),
            ("C library", &self.libc, &there.libc),
            ("DMTCP", &self.dmtcp, &there.dmtcp),
        ];
        if let Some((part, needed, found)) = parts.iter().find(|part| part.1 != part.2) {
            return Some(format!("its {part} is {found}, and the checkpoint needs {needed}"));
        }
        let [ours, theirs] = [self, there].map(|it| it.cpu.split(' ').collect::<BTreeSet<_>>());
        let lost = ours.difference(&theirs).next();
        let gained = theirs.difference(&ours).find(|name| REGISTER_FEATURES.contains(name));
        lost.map(|name| format!("its CPUs lack {name}, which the checkpoint's had"))
            .or(gained.map(|name| format!("its CPUs have {name}, which the checkpoint's lacked")))
    }
}

/// Something that `decent-agent doctor` tests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Ability {
    Files,
    Dmtcp,
    AcrossNodes,
    OpenMpi,
    Mpich,
    Mana,
}

impl Ability {
    pub const ALL: [Self; 6] =
        [Self::Files, Self::Dmtcp, Self::AcrossNodes, Self::OpenMpi, Self::Mpich, Self::Mana];

    /// What a job needs of a cluster to be saved on this many nodes.
    pub fn needed(spec: &JobSpec, nodes: u32) -> impl Iterator<Item = Self> {
        let mpi = spec.checkpoint.as_ref().and_then(|policy| policy.mpi);
        let plain = spec.saves_memory() && mpi != Some(Mpi::Mana);
        let needs = [
            (Self::Files, spec.checkpoint.is_some() && !spec.saves_memory()),
            (Self::Dmtcp, plain),
            (Self::AcrossNodes, plain && nodes > 1),
            (Self::OpenMpi, mpi == Some(Mpi::OpenMpi)),
            (Self::Mpich, mpi == Some(Mpi::Mpich)),
            (Self::Mana, mpi == Some(Mpi::Mana)),
        ];
        needs.into_iter().filter_map(|(ability, needed)| needed.then_some(ability))
    }
}

impl fmt::Display for Ability {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Files => "Files",
            Self::Dmtcp => "DMTCP",
            Self::AcrossNodes => "DMTCP/multi-node",
            Self::OpenMpi => "DMTCP/OpenMPI",
            Self::Mpich => "DMTCP/MPICH",
            Self::Mana => "DMTCP/MANA",
        })
    }
}

/// What has passed on a cluster.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Abilities {
    pub passed: BTreeSet<Ability>,
    /// That of the nodes that the tests ran on.
    pub platform: Option<Platform>,
}

/// Files asks nothing of a cluster that a job does not, so it is trusted until it fails a test.
impl Default for Abilities {
    fn default() -> Self {
        Self { passed: [Ability::Files].into(), platform: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cpu_may_gain_instructions_but_not_registers() {
        let with = |cpu: &str| Platform { cpu: cpu.into(), ..Platform::default() };
        let saved = with("avx avx2 sse2");
        assert_eq!(saved.clash(&with("avx avx2 sha_ni sse2")), None);
        assert!(saved.clash(&with("avx sse2")).unwrap().contains("lack avx2"));
        assert!(saved.clash(&with("avx avx2 avx512f sse2")).unwrap().contains("have avx512f"));
        let newer = Platform { kernel: "6.8".into(), ..saved.clone() };
        assert!(saved.clash(&newer).unwrap().starts_with("its kernel is 6.8"));
    }
}
