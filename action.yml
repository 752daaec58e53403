name: mtpcheck
description: Finds multi-token prediction bugs in an inference engine, and uploads the report

inputs:
  engine:
    description: The root of the checkout, or any other ENGINE of `mtpcheck run`
    default: .
  python:
    description: The interpreter that imports the engine. Source checks need none
    default: ""
  checks:
    description: Checks, with commas between them. By default all that apply
    default: ""
  profile:
    description: quick, ci or nightly
    default: ci
  allow-skip:
    description: Checks that may end without a verdict
    default: ""
  baseline:
    description: A file of findings that are known
    default: ""
  args:
    description: Further arguments of `mtpcheck run`, one a line
    default: ""
  artifact:
    description: The name under which the report is uploaded. Empty for no upload
    default: mtpcheck

outputs:
  report:
    description: The folder with index.html, result.json, junit.xml and the replay files
    value: ${{ steps.run.outputs.report }}
  status:
    description: The exit status of `mtpcheck run`
    value: ${{ steps.run.outputs.status }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false # the engine's Python stays the one on the path

    - id: install
      shell: bash
      env:
        OWN_PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        # Anywhere else, as in a container or on your own runner, it does not find its libpython.
        if [[ $OWN_PYTHON != /opt/hostedtoolcache/* ]]; then
          export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${OWN_PYTHON%/bin/*}/lib
          echo "libraries=$LD_LIBRARY_PATH" >> "$GITHUB_OUTPUT"
        fi
        "$OWN_PYTHON" -m venv "$RUNNER_TEMP/mtpcheck-env"
        "$RUNNER_TEMP/mtpcheck-env/bin/python" -m pip install --quiet \
          -c "$GITHUB_ACTION_PATH/scripts/constraints.txt" "$GITHUB_ACTION_PATH"

    # Inputs come through the environment, so that none is ever read as shell code.
    - id: run
      shell: bash
      env:
        ENGINE: ${{ inputs.engine }}
        ENGINE_PYTHON: ${{ inputs.python }}
        CHECKS: ${{ inputs.checks }}
        PROFILE: ${{ inputs.profile }}
        ALLOW_SKIP: ${{ inputs.allow-skip }}
        BASELINE: ${{ inputs.baseline }}
        ARGS: ${{ inputs.args }}
        LIBRARIES: ${{ steps.install.outputs.libraries }}
      run: |
        [ -z "$LIBRARIES" ] || export LD_LIBRARY_PATH=$LIBRARIES
        report=$(mktemp -d "$RUNNER_TEMP/mtpcheck-report-XXXXXX")
        echo "report=$report" >> "$GITHUB_OUTPUT"
        args=(
          ${ENGINE_PYTHON:+"--python=$ENGINE_PYTHON"} ${CHECKS:+"--checks=$CHECKS"}
          ${PROFILE:+"--profile=$PROFILE"} ${ALLOW_SKIP:+"--allow-skip=$ALLOW_SKIP"}
          ${BASELINE:+"--baseline=$BASELINE"} "--out=$report"
        )
        while read -r line; do args+=(${line:+"$line"}); done <<< "$ARGS"
        # An engine's text in the log must not pass for a command to the runner.
        token=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
        echo "::stop-commands::$token"
        status=0
        "$RUNNER_TEMP/mtpcheck-env/bin/mtpcheck" run "${args[@]}" -- "$ENGINE" 2>&1 || status=$?
        echo "::$token::"
        echo "status=$status" >> "$GITHUB_OUTPUT"
        [ ! -f "$report/summary.md" ] || cat "$report/summary.md" >> "$GITHUB_STEP_SUMMARY"
        exit "$status"

    - if: always() && inputs.artifact != '' && steps.run.outputs.report != ''
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.run.outputs.report }}
