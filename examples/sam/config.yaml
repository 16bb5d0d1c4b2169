# Does SAM find flatter minima than SGD and Adam, and does it generalize better?
preset: custom
lambdas: [1e9]
default_targets: report

experiments:
  optimisers:
    base: {source: mlxtend, width: 64, epochs: 30, splits: 3, lr: 0.02, batch_size: 25}
    sweeps:
      main:
        arms:
          SGD: {lr: 0.02}
          Adam: {optimizer: torch.optim.Adam, lr: 0.001}
          SAM: {optimizer: sam.py:make, optimizer_args: {rho: 0.05}}
        batch_size: [25, 100]
        seed: [0, 1, 2]

contrasts:
  flatness:
    baseline: SGD
    quantities: [gap, top_eigenvalue, neu_isotropic_exact]
