apiVersion: v2
name: decentsched
description: One site of a federation that runs parallel jobs on Slurm, TORQUE and OpenPBS clusters
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.32.0-0"
