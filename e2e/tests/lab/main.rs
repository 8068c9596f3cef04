//! The product, end to end, on real etcd, kube-apiserver and Slurm.

mod applications;
mod chaos;
mod checkpoints;
mod harness;
mod jobs;
mod leases;
mod ledger;
mod recovery;
mod slurm_traps;
mod the_lab;
mod trust;
