# What the trainer needs to build against PyTorch's own CUDA build of LibTorch.
channels: [conda-forge, nodefaults]
dependencies:
  - gxx_linux-64=14.3
  - cmake=4.4
  - ninja=1.13
  - fmt=12.1
  - libhwy=1.4
  - cli11=2.7
  - tomlplusplus=3.3
  - nlohmann_json=3.12
  - indicators=2.3
  - libcrc32c=1.1
  - libzip=1.12
  - libboost-headers=1.91
  - plotly=7.1
  - libduckdb=1.5
  - libabseil
  - zlib
  - mpich=5.0
  - python=3.12
  - pip
  - pip:
      - torch==2.13.0
      - nvidia-cuda-crt==13.0.*  # headers that those of the CUDA runtime include
      - nvidia-cuda-cccl==13.0.*
