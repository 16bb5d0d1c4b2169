executor: slurm

# Your account and partition go here. Without them, Slurm's defaults apply.
default-resources:
  # slurm_account: my_account
  # slurm_partition: my_partition
  mem_mb: 4000
  runtime: 30

jobs: 200
keep-going: true
# Each attempt asks for more memory and time; a training resumes from its checkpoint.
retries: 3
slurm-requeue: true
latency-wait: 60
# squeue also works on clusters without accounting.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 10
