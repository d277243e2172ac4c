# The harness's own tests, with real engines on the CPU and a real Docker daemon. No GPU runner is used.
name: ci

on:
  push:
    branches: [main]
  pull_request:

permissions: {}

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    name: ${{ matrix.targets }}
    strategy:
      fail-fast: false
      matrix:
        targets: [lint test, test-slow, test-waiting, test-real]
    runs-on: ubuntu-24.04
    timeout-minutes: 90 # a private repository's runner has only 2 cores
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Make room for the engines
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Install Python 3.11 and micromamba
        run: >-
          "$CONDA/bin/conda" create --yes --quiet --prefix "$RUNNER_TEMP/tools"
          --override-channels --channel conda-forge python=3.11 micromamba
      - name: Lint and test
        # As root, which the private Docker daemon needs; with torch's CPU build, which spares the disk.
        env:
          TARGETS: ${{ matrix.targets }}
        run: >-
          read -ra targets <<<"$TARGETS" && sudo env "PATH=$RUNNER_TEMP/tools/bin:$PATH"
          PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/cpu .ci/run "${targets[@]}"
