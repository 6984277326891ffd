channels: [conda-forge, nodefaults]
dependencies:
  - clang-tools=22.1.0
  - clang-22=22.1.0  # its own headers, which clang-tidy needs
  - python=3.12
  - pip
  - pip:
      - mypy==2.5.0
      - ruff==0.17.8
