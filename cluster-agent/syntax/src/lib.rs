//! The small languages of Slurm and PBS, which the agent, the sidecar and the command line all read.

pub mod hostlist;
pub mod script;
pub mod srun;
pub mod units;
