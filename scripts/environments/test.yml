# What the tests add: doctest, and the real programs that they compare against.
channels: [conda-forge, nodefaults]
dependencies:
  - doctest=2.5
  - python=3.12
  - pytorch=2.13.0=cpu_mkl*
  - pip
  - pytest=9.1
  - postgresql=18
  - pip:
      - gymnasium==1.3.0
      - box2d==2.3.10
      - pygame-ce==2.5.*
      - onnx==1.24.0
      - onnxruntime==1.32.0
      - safetensors==0.8.0
      - google-crc32c==1.*
      - pytest-xdist==3.*
      - playwright==1.66.*
      - tensorboard==2.22.*
      - ale-py==0.12.1
      - minatar==1.0.15
      - stable-baselines3==2.9.2
      - pandas==3.*
      - tqdm==4.*
      - ipykernel==7.*
      - nbclient==0.*
      - optuna==5.1.*
      - psycopg[binary]==3.3.*
