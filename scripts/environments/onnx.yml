# What scripts/onnx needs.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pytorch=2.13.0=cpu_mkl*
  - pip
  - pip:
      - onnx==1.24.0
      - onnxruntime==1.32.0
