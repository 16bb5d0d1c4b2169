"""The eigenvalues of a model's Hessian, and where among them the models of a cell differ."""
