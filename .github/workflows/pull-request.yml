# Measures a pull request once a maintainer has labelled it `perf`, and keeps one comment up to date.
# Require the check `performance`. A pull request can edit this file, so in a public repository also
# require approval for workflows from forks: see docs/guides/gate-a-pull-request.md of tokendyno.
name: pull request

on:
  pull_request:
    types: [labeled, synchronize]

permissions: {}

concurrency: # a push ends the run of the commit before, and another label ends nothing
  group: tokendyno-pull-request-${{ github.event.pull_request.number }}-${{ github.event.label.name || 'perf' }}
  cancel-in-progress: true

jobs:
  plan:
    name: plan
    # Only people with rights in the repository can add a label. After that, a push to one of its own
    # branches is measured again, and a push to a fork waits until the label is added anew.
    if: >-
      (github.event.action == 'labeled' && github.event.label.name == 'perf')
      || (github.event.action == 'synchronize' && contains(github.event.pull_request.labels.*.name, 'perf')
      && github.event.pull_request.head.repo.full_name == github.repository)
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
    outputs:
      shards: ${{ steps.plan.outputs.shards }}
    steps:
      - &checkout
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          fetch-depth: 2 # the merge, and its base
      - &python
        uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          python-version: "3.12"
          activate-environment: true
      - &install
        name: Install
        run: uv pip install -r perf_tests/requirements.txt
      - id: plan
        name: Split the matrix and fix the builds
        env:
          GITHUB_TOKEN: ${{ github.token }}
          HARDWARE: ${{ vars.TOKENDYNO_HARDWARE }}
          CASES: ${{ vars.TOKENDYNO_PULL_REQUEST_CASES }}
        run: tokendyno nightly plan -m "$HARDWARE" --case="$CASES" --pull-request --shard-minutes 20
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: plan
          path: plan.json
          overwrite: true
          retention-days: 7

  measure:
    name: ${{ matrix.shard.name }}
    needs: plan
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(needs.plan.outputs.shards) }}
    runs-on: ${{ matrix.shard.runs_on }}
    timeout-minutes: 360
    permissions:
      contents: read
    env:
      HARDWARE: ${{ matrix.shard.hardware }}
      SHARD: ${{ matrix.shard.name }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          fetch-depth: 0 # older commits of this repository are built, to judge against
      - *python
      - name: Install
        env:
          EXTRAS: ${{ matrix.shard.extras }} # for engines that run as a local process or a Pod
          UV_TORCH_BACKEND: auto
        run: uv pip install -r perf_tests/requirements.txt ${EXTRAS:+"tokendyno[$EXTRAS]"}
      - &get-plan
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: plan
      - name: Check the runner
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
        run: tokendyno doctor -m "$HARDWARE" --plan=plan.json --shard="$SHARD"
      - name: Measure
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
        # With exec, cancelling the job reaches pytest, which then stops the engine.
        run: >-
          exec pytest perf_tests -m "$HARDWARE" --dyno-strict --dyno-profile
          --dyno-plan=plan.json --dyno-shard="$SHARD" --dyno-results="shards/$SHARD"
      - name: Clean up
        if: always()
        run: tokendyno clean
      - if: always()
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: shard-${{ matrix.shard.name }}
          path: shards
          overwrite: true
          retention-days: 7

  report:
    # A skipped job would satisfy a required check, so it has that name only where it runs.
    name: ${{ needs.plan.result == 'skipped' && 'not asked' || 'performance' }}
    needs: [plan, measure]
    if: ${{ always() && needs.plan.result != 'skipped' }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
      pull-requests: write # the comment
    steps:
      - *checkout
      - *python
      - *install
      - *get-plan
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: shard-*
          merge-multiple: true
          path: shards
      - name: Merge the shards and write the page
        if: always()
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: tokendyno nightly merge shards --results results --strict
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: report
          path: |
            results/report.html
            results/summary.json
          overwrite: true
          retention-days: 30
      - name: Comment
        # GitHub gives a fork's run no token that can write. Its verdict is in the step summary.
        if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository }}
        env:
          GITHUB_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
          COMMIT: ${{ github.event.pull_request.head.sha }}
        run: tokendyno nightly comment results --number="$NUMBER" --commit="$COMMIT"
      - name: Fail with any shard
        if: ${{ needs.measure.result != 'success' }}
        run: echo "a shard failed; its log says why" && exit 1
