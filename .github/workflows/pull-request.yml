# Measures a pull request once a maintainer has labelled it `perf`, and keeps one comment up to date.
# Require the check `performance`. A pull request can edit this file, so in a public repository also
# require approval for workflows from forks: see docs/guides/gate-a-pull-request.md of tokendyno.
name: pull request

on:
  pull_request:
    types: [opened, reopened, synchronize, labeled]
  merge_group:

permissions: {}

# A push or the label ends the run before. Any other event waits for that run, and takes over its verdict.
concurrency:
  group: tokendyno-pull-request-${{ github.ref }}
  cancel-in-progress: ${{ github.event.action == 'synchronize' || github.event.label.name == 'perf' }}

jobs:
  plan:
    name: plan
    if: >-
      github.event_name == 'merge_group' || github.event.label.name == 'perf'
      || contains(github.event.pull_request.labels.*.name, 'perf')
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
      actions: read # the verdicts of earlier runs
    env:
      # Only people with rights in the repository can add a label or queue a merge. After that, a push to
      # one of its own branches is measured again, and a push to a fork waits until the label is added anew.
      TRUSTED: >-
        ${{ github.event_name == 'merge_group' || github.event.label.name == 'perf'
        || github.event.pull_request.head.repo.full_name == github.repository }}
      BASE: ${{ github.event.merge_group.base_sha }}
    outputs:
      passed_before: ${{ steps.recall.outputs.passed }}
      measuring: ${{ steps.plan.outcome != 'skipped' }}
      shards: ${{ steps.plan.outputs.shards }}
    steps:
      - &checkout
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          fetch-depth: ${{ env.BASE && '0' || '2' }} # the merge and its base, which in a queue may be older
      - &python
        uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          python-version: "3.12"
          activate-environment: true
      - &install
        name: Install
        run: uv pip install -r perf_tests/requirements.txt
      - id: recall
        name: Look for an earlier verdict on this commit
        if: >-
          github.event_name == 'pull_request' && github.event.action != 'synchronize'
          && github.event.label.name != 'perf'
        env:
          GITHUB_TOKEN: ${{ github.token }}
          COMMIT: ${{ github.event.pull_request.head.sha }}
        run: tokendyno nightly recall --commit="$COMMIT"
      - id: plan
        name: Split the matrix and fix the builds
        if: >-
          env.TRUSTED == 'true'
          && steps.recall.outputs.passed != 'true' && steps.recall.outputs.passed != 'false'
        env:
          GITHUB_TOKEN: ${{ github.token }}
          HARDWARE: ${{ vars.TOKENDYNO_HARDWARE }}
          CASES: ${{ vars.TOKENDYNO_PULL_REQUEST_CASES }}
        run: >-
          tokendyno nightly plan -m "$HARDWARE" --case="$CASES" --shard-minutes 20
          --pull-request ${BASE:+--base="$BASE"}
      - if: steps.plan.outcome == 'success'
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: plan
          path: plan.json
          overwrite: true
          retention-days: 7

  measure:
    name: ${{ matrix.shard.name }}
    needs: plan
    # TRUSTED again, since the pull request's own code has run in the job that made the plan.
    if: >-
      needs.plan.outputs.measuring == 'true'
      && (github.event_name == 'merge_group' || github.event.label.name == 'perf'
      || github.event.pull_request.head.repo.full_name == github.repository)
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
    name: report # `tokendyno nightly recall` looks for this name
    needs: [plan, measure]
    if: ${{ always() && needs.plan.outputs.measuring == 'true' }}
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

  # GitHub looks for a required check in the latest run only, and takes a skipped job for a pass.
  # So this one runs on every event, and passes only a commit that was measured.
  performance:
    name: performance
    needs: [plan, report]
    if: ${{ always() }}
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions: {}
    steps:
      - name: Give the verdict
        env:
          PLAN: ${{ needs.plan.result }}
          REPORT: ${{ needs.report.result }}
          PASSED_BEFORE: ${{ needs.plan.outputs.passed_before }}
        run: |
          fail() { echo "::error::$1"; exit 1; }
          case "$PLAN,$REPORT,$PASSED_BEFORE" in
            success,success,*)
              echo "This run measured the commit, and it passed." ;;
            success,skipped,true)
              echo "An earlier run measured the commit, and it passed." ;;
            success,skipped,false)
              fail "The commit failed in an earlier run, which the log of the job plan links to." ;;
            success,skipped,* | skipped,*)
              fail "This commit has not been measured. A maintainer must add the label perf, anew if it is there." ;;
            success,*)
              fail "The measurement did not pass. The summary of the job report says why." ;;
            *)
              fail "The job plan did not finish. Its log says why." ;;
          esac
