# Measures the matrix every night, keeps the history and the issues, shrinks new crashes, and bisects what went red.
# Never add a pull_request trigger: it would run a stranger's code on the GPU runners. See pull-request.yml.
name: nightly

on:
  schedule:
    - cron: "17 2 * * *" # off the hour, when GitHub's scheduler is least busy
  workflow_dispatch:
    inputs:
      hardware:
        description: Hardware, such as "h100 or a100"
      cases:
        description: Case ids or globs, separated by spaces
      tags:
        description: Tags of further targets, separated by spaces

permissions: {}

concurrency:
  group: tokendyno-nightly

jobs:
  plan:
    name: plan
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
      - &python
        uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          python-version: "3.12"
          activate-environment: true
      - &install
        name: Install
        run: uv pip install -r perf_tests/requirements.txt
      - id: plan
        name: Split the matrix and fix tonight's builds
        env:
          GITHUB_TOKEN: ${{ github.token }}
          HARDWARE: ${{ inputs.hardware || vars.TOKENDYNO_HARDWARE }}
          CASES: ${{ inputs.cases }}
          TAGS: ${{ inputs.tags }}
        run: tokendyno nightly plan -m "$HARDWARE" --case="$CASES" --tag="$TAGS" --shard-minutes 120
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
    timeout-minutes: 720
    permissions:
      contents: read
    env:
      HARDWARE: ${{ matrix.shard.hardware }}
      SHARD: ${{ matrix.shard.name }}
    steps:
      - &full-checkout
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          fetch-depth: 0 # older commits of this repository are built, to confirm and to bisect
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
          exec pytest perf_tests -m "$HARDWARE" --dyno-profile
          --dyno-plan=plan.json --dyno-shard="$SHARD" --dyno-results="shards/$SHARD"
      - &clean
        name: Clean up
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
    name: report
    needs: [plan, measure]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: write # the history branch, and the branch of new baselines
      issues: write # one for each cause of trouble
      pull-requests: write # new baselines
    env:
      # A trial from another branch gets a report, and changes nothing.
      PUBLISH: ${{ github.event_name == 'schedule' || github.ref_name == github.event.repository.default_branch }}
    outputs:
      bisects: ${{ steps.publish.outputs.bisects }}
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
        if: ${{ !cancelled() }}
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: tokendyno nightly merge shards --results results
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: report
          path: |
            results/report.html
            results/summary.json
          overwrite: true
          retention-days: 30
      - id: publish
        name: Update the history and the issues
        if: ${{ !cancelled() && env.PUBLISH == 'true' }}
        env:
          GITHUB_TOKEN: ${{ github.token }}
          TOKENDYNO_WEBHOOK: ${{ secrets.TOKENDYNO_WEBHOOK }} # optional: Slack's, or one like it
        run: tokendyno nightly publish results --bisect-minutes 120 --shrink-minutes 90
      - name: Propose the missing baselines and the gains
        if: ${{ !cancelled() && env.PUBLISH == 'true' }}
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: tokendyno nightly propose results --only-missing

  bisect:
    name: ${{ matrix.order.name }}
    needs: report
    if: ${{ !cancelled() && startsWith(needs.report.outputs.bisects, '[{') }}
    strategy:
      fail-fast: false
      matrix:
        order: ${{ fromJSON(needs.report.outputs.bisects) }}
    runs-on: ${{ matrix.order.runs_on }}
    timeout-minutes: 720
    permissions:
      contents: read
    steps:
      - *full-checkout
      - *python
      - name: Install
        env:
          EXTRAS: ${{ matrix.order.extras }} # for engines that run as a local process or a Pod
          UV_TORCH_BACKEND: auto
        run: uv pip install -r perf_tests/requirements.txt ${EXTRAS:+"tokendyno[$EXTRAS]"}
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: report
          path: results
      - if: ${{ matrix.order.shard }}
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: shard-${{ matrix.order.shard }}
          path: shards
      - name: Shrink
        if: ${{ matrix.order.shard }}
        continue-on-error: true # the bisect then takes the whole load
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          CASE: ${{ matrix.order.case }}
          SHARD: ${{ matrix.order.shard }}
          MINUTES: ${{ matrix.order.shrink_minutes }}
          FOLDER: bisects/${{ matrix.order.name }}
        run: exec tokendyno shrink "shards/$SHARD" --case="$CASE" --max-minutes="$MINUTES" --into="$FOLDER"
      - name: Bisect
        if: ${{ matrix.order.good }}
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          CASE: ${{ matrix.order.case }}
          GOOD: ${{ matrix.order.good }}
          BAD: ${{ matrix.order.bad }}
          MINUTES: ${{ matrix.order.minutes }}
          FOLDER: bisects/${{ matrix.order.name }}
        run: >-
          exec tokendyno bisect --from results --case="$CASE" --good="$GOOD" --bad="$BAD" --profile
          --max-minutes="$MINUTES" --shrunk="$FOLDER" --results="$FOLDER" --markdown="$FOLDER/answer.md"
          --json="$FOLDER/answer.json"
      - *clean
      - if: always()
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: ${{ matrix.order.name }}
          path: bisects
          overwrite: true
          retention-days: 7

  # Apart from the bisect, so that no token that can write is ever on a runner that builds the engine.
  answer:
    name: answer
    needs: [report, bisect]
    if: ${{ !cancelled() && needs.bisect.result != 'skipped' }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: write # the culprits, on the history branch
      issues: write # the answers
    steps:
      - *checkout
      - *python
      - *install
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: bisect-*
          merge-multiple: true
          path: bisects
      - name: Post the answers
        if: ${{ !cancelled() }}
        env:
          GITHUB_TOKEN: ${{ github.token }}
          ORDERS: ${{ needs.report.outputs.bisects }}
        run: tokendyno nightly answer bisects --orders="$ORDERS"
