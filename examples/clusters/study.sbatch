#!/usr/bin/env bash
# A study on one node of a SLURM cluster. Activate your environment, and then: sbatch study.sbatch study.yaml
# It takes the options of `msvr tune`. The same command goes on with a study that has run out of time.
#SBATCH --job-name=msvr
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus=4
#SBATCH --mem=64G
#SBATCH --time=08:00:00
#SBATCH --signal=B:TERM@120

# Two minutes before the time limit, SLURM signals this script. With `exec` that reaches msvr, which writes its record.
exec msvr tune "$@"
