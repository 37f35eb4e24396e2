name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      # tests/setup installs Debian's packages.
      image: rust:1.95-bookworm
      # The tests use io_uring and namespaces, and leave orphans to be reaped.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
      # For kube-apiserver and llama-server, which Debian lacks.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/run
