# The paper's regime on CPUs. MNIST is the paper preset's, cell for cell. CIFAR-10 has the paper's
# recipe on a smaller network and less data, of a size that a CPU can fit.
note: MNIST is at the paper's scale; CIFAR-10 has a quarter of the network's width, 480 images for each of 4 models, and fewer values in its sweeps
default_targets: [figures, claims]
keep_solutions: false
experiments:
  cifar10:  # first, since eleven of the twelve claims are about it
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

# In each family, mnist_base is for `compare`: it has the data and the n of MNIST's base cell.
sgld:
  mnist_mlp:
    <<: &minibatch
      {init: he, normalise: false, n: 60000, batch_size: 100, steps: 1800, records: 6,
       lr_decay: 0.95, period: 600, beta: 1000, beta_max: 20000, beta_time: 400, runs: 2}
    width: 500
    depth: 2
    lr: 0.002
    records: 12
    runs: 4
  mnist_cnn: {<<: *minibatch, model: cnn, lr: 0.0005}
  fashion_cnn:
    {<<: *minibatch, dataset: fashion_mnist, model: cnn, width: 200, lr: 0.01, n: 12000,
     heldout_size: 3000, steps: 360, period: 120, beta_time: 80}
  cifar10_cnn:
    {<<: *minibatch, dataset: cifar10, source: subset, model: cifar_cnn, lr: 0.02, n: 12000,
     heldout_size: 3000, steps: 360, period: 120, beta: 10000, beta_max: 200000, beta_time: 80}
  mnist_base: {experiment: mnist, steps: 200, records: 10, lr: 0.1, noise: 1e-5}

extensions:
  base: {train_size: 6000, width: 32, batch_size: 50, epochs: 30}
  indices: 40
  rates: {sizes: [4, 8, 16, 32, 64, 128], repeats: 400}

cmi:
  four_nine: &four_nine  # the published setting, of Harutyunyan et al. 2021
    base:
      {classes: [4, 9], model: strided_cnn, init: torch, optimizer: adamw, lr: 0.001,
       batch_size: 128, epochs: 200, snapshots: [3, 10, 30, 100]}
    n: [75, 250]
  four_nine_large: {<<: *four_nine, n: 1000, supersamples: 1}
  mnist_base: {experiment: mnist, base: {snapshots: [1, 3, 10, 30, 100]}, supersamples: 1}

certificates:
  mnist: &certificates
    base: {model: bn_cnn, init: he, splits: 2, epochs: 5, lr: 0.02, schedule: cosine}
    tried: 2000  # docs/results/records.md has the grid
    pick_to_learn: {rounds: 150, picks: 3, steps: 20, final_steps: 2000, distortion: 1}
    pac_bayes: {prior_epochs: 10, distortion: 0.5, epochs: 1, passes: 2}
  fashion_mnist:
    <<: *certificates
    base:
      {dataset: fashion_mnist, model: bn_cnn, init: he, splits: 2, epochs: 5, lr: 0.02,
       schedule: cosine}
    pick_to_learn: {rounds: 150, picks: 10, steps: 20, final_steps: 2000}
    pac_bayes: {prior_epochs: 5, epochs: 1, passes: 2}
  mnist_base:  # with the settings of mnist, above
    experiment: mnist
    tried: 2000
    pick_to_learn:
      {model: bn_cnn, init: he, rounds: 150, picks: 3, steps: 20, final_steps: 2000, distortion: 1}
    pac_bayes: {model: bn_cnn, init: he, prior_epochs: 10, distortion: 0.5, epochs: 1, passes: 2}
