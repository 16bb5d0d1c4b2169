preset: custom
default_targets: [figures]
experiments:
  attention:
    base:
      dataset: tokens.npz
      model: attention.py:build
      model_args: {size: 16, heads: 2}
      optimizer: adamw
      lr: 0.01
      schedule: cosine
      warmup: 1
      clip_norm: 1
      epochs: 20
      batch_size: 32
      splits: 4
      trace_tolerance: 0.2
    sweeps:
      model_args.size: [8, 16]
bounds:
  distance: distance_bound.py:bound
