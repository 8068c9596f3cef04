//! The product, end to end, on real etcd, kube-apiserver and Slurm.
//!
//! Tests start in the order of their names, and those that need the machine alone come first.

mod applications;
mod arrays;
mod bounds;
mod browser;
mod chaos;
mod checkpoints;
mod conformance;
mod dmtcp;
mod dmtcp_faults;
mod gitops;
mod harness;
mod helm;
mod jobs;
mod leases;
mod ledger;
mod manual;
mod moves;
mod page;
mod pipelines;
mod planning;
mod profiles;
mod recovery;
mod release;
mod simulate;
mod slurm_traps;
mod staging;
mod stores;
mod the_lab;
mod trust;
