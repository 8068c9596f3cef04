#!/bin/bash
#SBATCH --job-name=train
#SBATCH --nodes=2 --ntasks-per-node=1 --cpus-per-task=2
#SBATCH --time=30
srun --mpi=none torchrun --nnodes "$DECENT_NODES" --nproc_per_node 1 --redirects 1 --tee 1 \
    --rdzv_backend c10d --rdzv_endpoint "$DECENT_HEAD_ADDR:29400" --rdzv_id "$DECENT_JOB_ID" train.py
