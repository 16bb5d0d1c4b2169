# The paper's regime on CPUs. MNIST is the paper preset's, cell for cell. CIFAR-10 has the paper's
# recipe on a smaller network and less data, chosen by the pilot in docs/results.md.
note: the paper's MNIST cells; on CIFAR-10, its recipe with a quarter of the width, 480 images per model, 4 models, thinned sweeps and 5% traces
default_targets: [figures, claims]
keep_solutions: false
experiments:
  cifar10:  # first, since ten of the eleven claims are about it
    base:
      dataset: cifar10
      source: subset
      train_size: 1920
      heldout_size: 3000
      splits: 4
      model: resnet
      width: 0.25
      augment: true
      epochs: 200  # in float32, since not every processor has bfloat16
      trace_tolerance: 0.05
    min_accuracy: 0.95
    sweeps:
      grid:
        lr: [0.005, 0.01, 0.02]
        batch_size: [30, 60, 120]
      data_usage: [0.25, 0.5, 1]
      label_noise: [0, 0.25, 0.5]
      width: [0.125, 0.1875, 0.25]
      depth: [0.5, 0.75, 1]
      weight_decay: [0, 1e-4, 1e-3]
  mnist:
    min_accuracy: 0.95
    sweeps:
      grid:
        lr: [0.0005, 0.001, 0.005, 0.01, 0.02]
        batch_size: [30, 60, 120, 240, 480]
      label_noise: [0, 0.25, 0.5, 0.75]
      width: [64, 128, 256, 512, 1024]
      weight_decay: [0, 1e-5, 1e-4, 1e-3]
      weight_scale:
        bias: false
        loss: [capped, filtered]
        weight_scale: [0.25, 0.5, 0.75, 0.9, 1, 1.5, 2, 3]
