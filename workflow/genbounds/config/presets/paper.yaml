# Peng et al. 2025, Section 4 and Appendix C. Settings that are not named have the defaults of
# docs/configuration.md, which are the paper's for MNIST.
default_targets: [figures, claims, sgld, extensions]
keep_solutions: false
experiments:
  mnist:
    min_accuracy: 0.95
    sweeps:
      grid: &grid
        lr: [0.0005, 0.001, 0.005, 0.01, 0.02]
        batch_size: [30, 60, 120, 240, 480]
      label_noise: [0, 0.25, 0.5, 0.75]
      width: [64, 128, 256, 512, 1024]
      weight_decay: [0, 1e-5, 1e-4, 1e-3]
      weight_scale:
        bias: false
        loss: [capped, filtered]
        weight_scale: [0.25, 0.5, 0.75, 0.9, 1, 1.5, 2, 3]
  cifar10:
    base: {dataset: cifar10, model: resnet, augment: true, epochs: 200, precision: bfloat16}
    min_accuracy: 0.95
    sweeps:
      grid: *grid
      data_usage: [0.1, 0.25, 0.5, 0.75, 1]
      label_noise: [0, 0.25, 0.5, 0.75]
      width: [0.1, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 2]
      depth: [0.5, 0.75, 1, 1.5, 2, 3]
      weight_decay: [0, 1e-5, 1e-4, 1e-3]

sgld:
  # Full-batch Langevin dynamics, as in the code of Haghifam et al. 2020.
  mnist_mlp_full_batch:
    <<: &sourced {init: he, normalise: false, n: 20000, period: 50, runs: 100}
    width: 500
    depth: 2
    steps: 900
    lr: 0.06
    lr_decay: 0.95
    noise: 3e-6
    noise_final: 1e-8
