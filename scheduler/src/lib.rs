//! Where a job goes, at what size and for how long. Pure: no I/O, clock or runtime.
//!
//! The origin finds the clusters that a job can [`fit`], and asks [`dispatch`] to choose by their
//! [`load`]. That cluster's agent asks its [`planner`] for a size and a turn, which it works out on a
//! [`board`] of the cluster's [`nodes`]; the [`plan`] for an attempt is one [`piece`] of the job, cut
//! to the queue's limit. The sidecar asks [`interval`] how often to checkpoint, and [`remap`] where
//! saved processes go. [`sim`] runs the
//! same planners and dispatch rules over a log.

pub mod board;
pub mod dispatch;
pub mod explain;
pub mod fit;
pub mod interval;
pub mod load;
pub mod nodes;
pub mod offers;
pub mod piece;
pub mod plan;
pub mod planner;
pub mod remap;
pub mod sim;
pub mod unseen;

#[cfg(test)]
mod examples;
