"""Gets validated predictions from a network, or from any learner with `fit` and `predict`."""
