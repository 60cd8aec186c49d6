# snakemake --profile profiles/slurm
# Edit the resources to fit your cluster; docs/scaling.md explains them. runtime is in minutes.
# A value that starts with `?` is a Python expression, which Snakemake evaluates.
__use_yte__: true
__variables__:
  gpus: 1  # for training, on each node; `processes: auto` uses them all
  cpus_per_gpu: 8  # one trains, and the others load audio
  mem_mb_per_gpu: 32000

executor: slurm
jobs: 16
latency-wait: 60

# A job that is pre-empted, or loses its node, is requeued. One that fails or runs out of time is
# submitted again. Either way, training resumes from its last checkpoint.
slurm-requeue: true
retries: 3

default-resources:
  # slurm_account: my-account
  # slurm_partition: my-partition
  mem_mb: 8000
  runtime: 60

set-threads:
  label_part: 4
  manifests: 8
  manifests_part: 8
  normalizer: 8
  align: 8
  train: ?gpus * cpus_per_gpu
  tune: 4
  decode: 4

set-resources:
  label_part:
    gres: gpu:1
    runtime: 1440
  train:
    gres: ?f"gpu:{gpus}"
    mem_mb: ?gpus * mem_mb_per_gpu
    runtime: 1440
  tune:
    gres: gpu:1
  decode:
    gres: gpu:1
