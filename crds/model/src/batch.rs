//! What a job that was written for one batch system expects of whichever runs it.

use crate::{files::relative_path, is_default};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use std::{collections::BTreeMap, fmt};

/// A cluster's batch system.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum System {
    Slurm,
    #[serde(rename = "TORQUE")]
    Torque,
    #[serde(rename = "OpenPBS")]
    OpenPbs,
    Local,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Dialect {
    #[default]
    Slurm,
    #[serde(rename = "PBS")]
    Pbs,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub enum Need {
    Slurm,
    #[serde(rename = "PBS")]
    Pbs,
    #[serde(rename = "srun")]
    Srun,
    #[serde(rename = "mpirun")]
    Mpirun,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Batch {
    /// Slurm or PBS. The script finds that system's variables on any cluster.
    pub dialect: Dialect,
    /// The job's name in those variables. The default is the Job's.
    #[schemars(length(max = 256))]
    pub name: Option<String>,
    /// A file in the work directory that gets the standard output, as well as the log does. %j, %A,
    /// %a, %x, %u and %N are filled in as sbatch does.
    #[serde(default)]
    #[schemars(transform = relative_path)]
    pub output: Option<String>,
    /// The same for the standard error. By default that goes where the output does.
    #[serde(default)]
    #[schemars(transform = relative_path)]
    pub error: Option<String>,
    /// Add to those files if they are there. Otherwise only a job that resumes does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub append: bool,
    /// What the script runs by name. Slurm or PBS: that system's own commands. srun: only such
    /// options as can be followed on any cluster. mpirun: MPI's own launcher.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 4))]
    pub needs: Vec<Need>,
    /// Options for the clusters that understand them, such as `constraint: ib`. docs/submit.md
    /// lists them, and says which keep the job off other clusters.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64, "additionalProperties" = {"type": "string", "maxLength": 1024}))]
    pub options: BTreeMap<String, String>,
}

impl System {
    pub fn dialect(self) -> Option<Dialect> {
        match self {
            Self::Slurm => Some(Dialect::Slurm),
            Self::Torque | Self::OpenPbs => Some(Dialect::Pbs),
            Self::Local => None,
        }
    }
}

impl fmt::Display for System {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(["Slurm", "TORQUE", "OpenPBS", "local"][*self as usize])
    }
}

/// An option that is passed on to the batch systems that understand it.
#[derive(Clone, Copy)]
pub struct Passed {
    pub name: &'static str,
    /// The job would not be the same without it, so it goes nowhere else.
    pub binds: bool,
    /// For Slurm, TORQUE and OpenPBS. `{}` stands for the value, and an empty one is not understood.
    spellings: [&'static str; 3],
}

/// It chooses among the profile's partitions, and is not itself passed on.
pub const PARTITION: &str = "partition";

const fn passed(name: &'static str, binds: bool, spellings: [&'static str; 3]) -> Passed {
    Passed { name, binds, spellings }
}

macro_rules! of_slurm {
    ($name:literal, $binds:literal, $value:literal) => {
        passed($name, $binds, [concat!("--", $name, $value), "", ""])
    };
}

pub const PASSED: [Passed; 44] = [
    passed("account", false, ["--account={}", "-A {}", "-A {}"]),
    passed("qos", false, ["--qos={}", "-l qos={}", ""]),
    passed("project", false, ["", "", "-P {}"]),
    passed("group", false, ["", "-W group_list={}", "-W group_list={}"]),
    passed("mail-user", false, ["--mail-user={}", "-M {}", "-M {}"]),
    passed("mail-events", false, ["", "-m {}", "-m {}"]),
    passed("priority", false, ["", "-p {}", "-p {}"]),
    passed("vmem", false, ["", "-l vmem={}", "-l vmem={}"]),
    passed("pvmem", false, ["", "-l pvmem={}", "-l pvmem={}"]),
    passed("exclusive", true, ["--exclusive", "-n", "-l place=scatter:excl"]),
    passed("after", true, ["", "-a {}", "-a {}"]),
    passed("cput", true, ["", "-l cput={}", "-l cput={}"]),
    passed("file", true, ["", "-l file={}", "-l file={}"]),
    passed("advres", true, ["", "-l advres={}", ""]),
    passed("feature", true, ["", "-l feature={}", ""]),
    passed("all-memory", false, ["--mem=0", "", ""]),
    of_slurm!("mail-type", false, "={}"),
    of_slurm!("comment", false, "={}"),
    of_slurm!("nice", false, "={}"),
    of_slurm!("wckey", false, "={}"),
    of_slurm!("prefer", false, "={}"),
    of_slurm!("exclude", false, "={}"),
    of_slurm!("hint", false, "={}"),
    of_slurm!("distribution", false, "={}"),
    of_slurm!("switches", false, "={}"),
    of_slurm!("cpu-freq", false, "={}"),
    of_slurm!("gpu-freq", false, "={}"),
    of_slurm!("mem-bind", false, "={}"),
    of_slurm!("gpu-bind", false, "={}"),
    of_slurm!("gres-flags", false, "={}"),
    of_slurm!("threads-per-core", false, "={}"),
    of_slurm!("ntasks-per-core", false, "={}"),
    of_slurm!("ntasks-per-socket", false, "={}"),
    of_slurm!("contiguous", false, ""),
    of_slurm!("oversubscribe", false, ""),
    of_slurm!("spread-job", false, ""),
    of_slurm!("constraint", true, "={}"),
    of_slurm!("nodelist", true, "={}"),
    of_slurm!("reservation", true, "={}"),
    of_slurm!("licenses", true, "={}"),
    of_slurm!("begin", true, "={}"),
    of_slurm!("tmp", true, "={}"),
    of_slurm!("sockets-per-node", true, "={}"),
    of_slurm!("cores-per-socket", true, "={}"),
];

impl Passed {
    pub fn named(name: &str) -> Option<Self> {
        PASSED.into_iter().find(|option| option.name == name)
    }

    fn spelling(&self, system: System) -> Option<&'static str> {
        self.spellings.get(system as usize).copied().filter(|spelling| !spelling.is_empty())
    }

    pub fn systems(&self) -> impl Iterator<Item = System> {
        let all = [System::Slurm, System::Torque, System::OpenPbs];
        all.into_iter().filter(|&system| self.spelling(system).is_some())
    }

    /// A value must stay one value. To PBS, a comma in a list of resources begins another.
    pub fn takes(&self, value: &str) -> bool {
        let in_list = self.spellings[1..].iter().any(|spelling| spelling.contains("={}"));
        value.len() <= 1024
            && !value.contains(char::is_control)
            && !(in_list && value.contains([',', '"', '\'']))
    }

    /// The arguments for that system's command, if it has any.
    pub fn words(self, system: System, value: &str) -> impl Iterator<Item = String> {
        let words = self.spelling(system).into_iter().flat_map(|spelling| spelling.split(' '));
        words.map(move |word| word.replace("{}", value))
    }
}
