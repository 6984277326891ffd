# The peer for offline learning, which pins another Gymnasium than bench.yml does.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pytorch=2.13.0=cpu_mkl*
  - pip
  - pip:
      - d3rlpy==2.8.1
      - box2d==2.3.10
      - pygame-ce==2.5.*
