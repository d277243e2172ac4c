# Finds the commit behind a regression or crash, on a runner with the case's hardware.
name: bisect

on:
  workflow_dispatch:
    inputs:
      case:
        description: The id of one case
        required: true
      good:
        description: A revision that was fine
        required: true
      bad:
        description: A revision that is not
        required: true
      minutes:
        description: Time budget in minutes
        default: "120"

permissions: {}

concurrency:
  group: tokendyno-bisect-${{ inputs.case }}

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
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - &python
        uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          python-version: "3.12"
          activate-environment: true
      - name: Install
        run: uv pip install -r perf_tests/requirements.txt
      - id: plan
        name: Find the case's runner
        env:
          GITHUB_TOKEN: ${{ github.token }}
          CASE: ${{ inputs.case }}
        run: tokendyno nightly plan --case="$CASE"

  bisect:
    name: bisect
    needs: plan
    runs-on: ${{ fromJSON(needs.plan.outputs.shards)[0].runs_on }}
    timeout-minutes: 1440
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          fetch-depth: 0 # older commits of this repository are built, to confirm and to bisect
      - *python
      - name: Install
        env:
          EXTRAS: ${{ fromJSON(needs.plan.outputs.shards)[0].extras }} # for engines that run as a local process or a Pod
          UV_TORCH_BACKEND: auto
        run: uv pip install -r perf_tests/requirements.txt ${EXTRAS:+"tokendyno[$EXTRAS]"}
      - name: Bisect
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          CASE: ${{ inputs.case }}
          GOOD: ${{ inputs.good }}
          BAD: ${{ inputs.bad }}
          MINUTES: ${{ inputs.minutes }}
        run: >-
          exec tokendyno bisect --case="$CASE" --good="$GOOD" --bad="$BAD" --profile
          --max-minutes="$MINUTES" --results=bisect --markdown=bisect/answer.md
      - name: Show the answer
        if: ${{ !cancelled() }}
        run: test ! -f bisect/answer.md || cat bisect/answer.md >>"$GITHUB_STEP_SUMMARY"
      - name: Clean up
        if: always()
        run: tokendyno clean
      - if: always()
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: bisect
          path: bisect
          overwrite: true
          retention-days: 7
