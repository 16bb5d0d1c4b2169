# The environment that Snakemake itself runs in. After creating and activating it: pip install .
name: genbounds
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pip
  - pytorch-cpu>=2.11,<2.15
  - torchvision>=0.26,<0.30
