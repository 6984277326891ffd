# What the wheel is built with. It runs on PyPI's torch, which loads the system's libstdc++, so the
# compiler is no newer than that of the oldest system that the wheel is for.
channels: [conda-forge, nodefaults]
dependencies:
  - gxx_linux-64=12.4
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
  - python=3.12
  - hatchling=1
  - pip
  - pip:
      - torch==2.13.0
      - nvidia-cuda-runtime==13.0.*
      - nvidia-cuda-crt==13.0.*
      - nvidia-cuda-cccl==13.0.*
