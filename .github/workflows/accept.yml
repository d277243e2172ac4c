# Measures cases afresh and offers the result as their baselines, in a pull request.
name: accept

on:
  workflow_dispatch:
    inputs:
      hardware:
        description: Hardware, such as "h100 or a100"
      cases:
        description: Case ids or globs, separated by spaces
      tags:
        description: Tags of further targets, separated by spaces
      replace:
        description: Drop the baselines' earlier starts, also for worse ones
        type: boolean
      reason:
        description: Why the change is accepted; the page shows it at the step

permissions: {}

concurrency:
  group: tokendyno-accept-${{ inputs.hardware }}-${{ inputs.cases }}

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
        name: Split the cases and fix their builds
        env:
          GITHUB_TOKEN: ${{ github.token }}
          HARDWARE: ${{ inputs.hardware || vars.TOKENDYNO_HARDWARE }}
          CASES: ${{ inputs.cases }}
          TAGS: ${{ inputs.tags }}
        # Short shards, as a baseline takes several starts where a night takes one.
        run: tokendyno nightly plan -m "$HARDWARE" --case="$CASES" --tag="$TAGS" --shard-minutes 30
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
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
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
          REPLACE: ${{ inputs.replace && 'yes' || '' }}
        run: >-
          exec pytest perf_tests -m "$HARDWARE" --dyno-accept ${REPLACE:+--dyno-replace}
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

  propose:
    name: propose
    needs: [plan, measure]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: write # the branch of the pull request
      pull-requests: write # the pull request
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
      - name: Merge the shards
        if: ${{ !cancelled() }}
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: tokendyno nightly merge shards --results results
      - name: Propose the baselines
        if: ${{ !cancelled() }}
        env:
          GITHUB_TOKEN: ${{ github.token }}
          REPLACE: ${{ inputs.replace && 'yes' || '' }}
          REASON: ${{ inputs.reason }}
        run: tokendyno nightly propose results ${REPLACE:+--replace} ${REASON:+"--reason=$REASON"}
