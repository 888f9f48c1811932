name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    name: Linux, with lint and packaging
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the packaging checks clone this repository
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - run: sudo apt-get update && sudo apt-get install -y clang-19
      - run: bash .ci/run

  apple-silicon:
    name: Apple Silicon, on Metal
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install ".[test]"
      - name: Compare each kernel with plain MLX
        run: mlx-md check --device gpu # fails, where pytest would fall back on the CPU
      - run: pytest -n 2 --dist=worksteal
        if: ${{ !cancelled() }}
