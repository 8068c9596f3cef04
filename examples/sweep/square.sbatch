#!/bin/bash
#SBATCH --job-name=squares
#SBATCH --array=1-12%6
#SBATCH --time=5
echo $((SLURM_ARRAY_TASK_ID ** 2)) >square.txt
