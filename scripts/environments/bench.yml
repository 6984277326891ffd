# The peers that scripts/bench times.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pytorch=2.13.0=cpu_mkl*
  - pip
  - pip:
      - gymnasium==1.3.0
      - box2d==2.3.10
      - pygame-ce==2.5.*
      - jax==0.11.2
      - optax==0.2.9
      - flax==0.12.12
      - rejax==0.1.3
      - sbx-rl==0.28.0
      - stable-baselines3==2.9.2
      - ale-py==0.12.1
      - minatar==1.0.15
      - minigrid==3.4.0
      - bsuite==0.3.6
      - popgym==1.0.7
      - opencv-python-headless  # for Stable-Baselines3's Atari wrappers
      - playwright==1.66.*
      - optuna==5.1.*
      - onnx==1.24.0
      - onnxruntime==1.32.0
      - icu-sepsis==2.0.1
