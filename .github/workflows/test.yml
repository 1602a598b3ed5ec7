name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  everything:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - uses: mamba-org/setup-micromamba@v3
      # The listing of the API is read from rustdoc's pages, which change between versions.
      - run: rustup default 1.95
      - run: .ci/run --all
        env:
          CHROMIUM: /usr/bin/google-chrome

  each-system:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.10"
      - run: rustup update stable
      - run: cargo test --locked
      # On Linux this builds in a manylinux image, so the wheel needs glibc 2.28 and not the runner's.
      - uses: PyO3/maturin-action@v1
        with:
          args: --locked --release --out wheels
          manylinux: "2_28"
      - run: scripts/check_wheel.sh "$PWD"/wheels/*.whl
      - uses: actions/upload-artifact@v7
        with:
          name: wheel-${{ matrix.os }}
          path: wheels
