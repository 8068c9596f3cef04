//! The DMTCP engine.
//!
//! ```text
//! head node   sidecar ─▶ coordinator ◀─ front ◀─┬─ keep ─▶ script ─▶ launcher ─▶ mpirun ─▶ launcher
//!                │                        ▲     └─ ranks                                     │ request
//! other nodes    └─▶ node supervisor ─▶ front ◀─── task ─▶ MPI's daemon ─▶ ranks  ◀──────────┘
//! ```
//!
//! The sidecar's part is a [`session`], and each node supervisor's is its [`host`]. Both stay outside
//! DMTCP. The job's processes reach the coordinator through the [`front`], and find all that changes
//! between attempts in their node's [`anchor`]. [`launchers`], [`requests`] and [`inside`] run under
//! DMTCP, and are saved with the job.

pub mod anchor;
pub mod front;
pub mod host;
pub mod inside;
pub mod inspect;
pub mod launchers;
pub mod mpi;
pub mod platform;
pub mod requests;
pub mod session;
pub mod tools;

/// DMTCP exits with this when it fails. Its own default is too common among programs.
pub const FAILURE_CODE: i32 = 213;
/// Holds the number of the group that a process belongs to.
pub const GROUP_VARIABLE: &str = "DECENT_GROUP";
