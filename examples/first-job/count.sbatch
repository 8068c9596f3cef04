#!/bin/bash
#SBATCH --job-name=words
#SBATCH --time=5
echo "Counting on $(hostname), in the cluster $DECENT_SUBSYSTEM"
wc -w <text.txt >count.txt
