"""What the Snakefile calls: the plan, resources and the processes. Nothing here imports torch."""
