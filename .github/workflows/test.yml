name: test

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

permissions:
  contents: read

jobs:
  everything:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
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
          # PyTorch's CUDA build would fill the runner's disk.
          UV_TORCH_BACKEND: cpu

  each-system:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15-intel, macos-15, windows-2025, windows-11-arm]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          # The oldest that faltung supports, except where Python has no such build.
          python-version: ${{ matrix.os == 'windows-11-arm' && '3.11' || '3.10' }}
      - run: rustup update stable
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
      - run: cargo test --locked

  source-distribution:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - run: rustup update stable
      - run: pipx run maturin sdist --out sdist
      - run: scripts/check_wheel.sh "$PWD"/sdist/*.tar.gz
      - uses: actions/upload-artifact@v7
        with:
          name: sdist
          path: sdist
