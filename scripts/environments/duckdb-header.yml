# For duckdb.h alone. conda-forge has no header for the library that build.yml pins, and this, its
# latest that installs, declares the same C interface.
channels: [conda-forge, nodefaults]
dependencies:
  - libduckdb-devel=0.10.3
