# The Gymnasium that scripts/dqn provides where the active Python has none.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pip
  - pip:
      - gymnasium==1.3.0
      - box2d==2.3.10
      - pygame-ce==2.5.*
