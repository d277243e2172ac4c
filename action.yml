name: tokendyno
description: Measure an LLM inference engine on this runner, and judge it against baselines or another build

inputs:
  hardware:
    description: Hardware names from the matrix, such as "h100" or "h100 or a100"
    required: true
  matrix:
    description: The matrix file
    default: perf_tests/matrix.yaml
  results:
    description: The folder for the summary, the records and report.html
    default: results
  options:
    description: Further options of `tokendyno run`, separated by spaces, such as "--against v0.32.0 --strict"
    default: ""
  extras:
    description: Extras to install for engines that run as a local process or a Pod, such as "cpu" or "kubernetes"
    default: ""

runs:
  using: composite
  steps:
    - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
      with:
        enable-cache: false
    # In an environment of its own, so that the caller's Python is left as it is.
    - name: Install
      shell: bash
      env:
        EXTRAS: ${{ inputs.extras }}
      run: |
        uv venv --clear --no-project --python ">=3.11" "$RUNNER_TEMP/tokendyno"
        uv pip install --python "$RUNNER_TEMP/tokendyno" "$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}"
    - name: Measure
      shell: bash
      env:
        HARDWARE: ${{ inputs.hardware }}
        MATRIX: ${{ inputs.matrix }}
        RESULTS: ${{ inputs.results }}
        OPTIONS: ${{ inputs.options }}
      run: |
        read -ra options <<<"${OPTIONS//$'\n'/ }"
        exec "$RUNNER_TEMP/tokendyno/bin/tokendyno" run -m "$HARDWARE" --matrix="$MATRIX" --results="$RESULTS" "${options[@]}"
    - name: Report
      if: ${{ !cancelled() }}
      shell: bash
      env:
        RESULTS: ${{ inputs.results }}
      run: |
        test -f "$RESULTS/summary.json" || exit 0
        "$RUNNER_TEMP/tokendyno/bin/tokendyno" report "$RESULTS" --annotations \
          --html="$RESULTS/report.html" --markdown="$RESULTS/summary.md"
        cat "$RESULTS/summary.md" >>"$GITHUB_STEP_SUMMARY"
    - name: Clean up
      if: always()
      shell: bash
      run: test ! -x "$RUNNER_TEMP/tokendyno/bin/tokendyno" || "$RUNNER_TEMP/tokendyno/bin/tokendyno" clean
