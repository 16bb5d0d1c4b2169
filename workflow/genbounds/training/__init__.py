"""SGD and Langevin dynamics, as resumable processes."""
