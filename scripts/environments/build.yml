# What the trainer needs to build and run.
channels: [conda-forge, nodefaults]
dependencies:
  - libtorch=2.13.0=cpu_mkl*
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
  - plotly=7.1  # for its copy of plotly.js
  - libduckdb=1.5
  - libabseil
  - zlib
  - mpich=5.0
