name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      # GCC 12's sanitizers fail at their start with more random bits in addresses.
      - run: sudo sysctl vm.mmap_rnd_bits=28
      # .ci/run wants Debian, and root. The checkout has another owner, which git must be told to trust.
      - name: .ci/run
        run: >-
          docker run --rm --init --volume "$PWD:/onekernel" --workdir /onekernel python:3.11-bookworm
          sh -c 'git config --global --add safe.directory /onekernel && .ci/run'
