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
  since:
    description: >-
      Fail only on what is worse than at this revision. With auto, that is the base of the pull
      request or merge group, if the engine is its checkout. With none or nothing, there is none
    default: auto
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
  lcov:
    description: The LCOV file of the engine's lines that ran. Empty if no law ran
    value: ${{ steps.run.outputs.lcov }}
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
    - id: base
      if: inputs.since != '' && inputs.since != 'none'
      shell: bash
      env:
        ENGINE: ${{ inputs.engine }}
        SINCE: ${{ inputs.since }}
        ARGS: ${{ inputs.args }}
        BASE: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha }}
        PULL_HEAD: ${{ github.event.pull_request.head.sha }}
        SETTINGS: ${{ toJSON(inputs) }}
        LIBRARIES: ${{ steps.install.outputs.libraries }}
        GIT_TERMINAL_PROMPT: "0"
      run: |
        own_python() { LD_LIBRARY_PATH=${LIBRARIES:-${LD_LIBRARY_PATH:-}} "$RUNNER_TEMP/mtpcheck-env/bin/python" -I "$@"; }
        engine_git() { git -C "$ENGINE" "$@" 2> /dev/null; }
        commit_of() { engine_git rev-parse --verify --quiet --end-of-options "$1^{commit}"; }

        revision=$SINCE
        if [[ $SINCE == auto ]]; then
          revision=$BASE
          if [[ -z $BASE || $ARGS == *--since* || $ARGS == *--update-baseline* ]]; then exit 0; fi
        fi
        # A name such as vllm means the installed package, even if a folder has that name.
        is_path=$(own_python -c 'import os, mtpcheck._internal.install.engines as engines; print(not engines.is_name(os.environ["ENGINE"]))')
        if [[ $is_path != True || ! -d $ENGINE ]]; then exit 0; fi

        commit=
        if [[ -n $(engine_git ls-files | head -n 1) ]]; then
          # A pull request is checked out as a merge into its branch, which may have moved on.
          read -r first second < <(engine_git cat-file commit HEAD | sed -n '/^$/q; s/^parent //p' | tr '\n' ' ') || true
          if [[ $SINCE == auto && -n $second && $second == "$PULL_HEAD" ]]; then revision=$first; fi
          if ! commit=$(commit_of "$revision") && git check-ref-format "refs/heads/$revision"; then
            options=(--quiet --no-tags --no-recurse-submodules --refmap=)
            if [[ $(engine_git rev-parse --is-shallow-repository) == true ]]; then options+=(--depth=1); fi
            if engine_git fetch "${options[@]}" -- origin "${revision#origin/}"; then commit=$(commit_of FETCH_HEAD); fi
          fi
        fi
        if [[ -z $commit ]]; then
          # Without the revision the job is stricter, so a default that does not apply fails nothing.
          [[ $SINCE != auto ]] || echo "::warning title=mtpcheck::The base commit is not in the engine's git repository and could not be fetched, so bugs that it has fail this job too. Check out with fetch-depth 2, or set the input since."
          exit 0
        fi
        if [[ $SINCE == auto && -z $(engine_git ls-tree "$commit" | head -n 1) ]]; then exit 0; fi # The engine is new.
        {
          echo "commit=$commit"
          echo "key=mtpcheck-revisions-$commit-$(git hash-object --stdin <<< "$RUNNER_OS $GITHUB_JOB $SETTINGS")"
          own_python -c 'from mtpcheck._internal.files import cache_dir; print("cache=%s" % (cache_dir() / "revisions"))'
        } >> "$GITHUB_OUTPUT"

    # An entry cannot be changed, and each job may add to the results, so each saves its own.
    - if: steps.base.outputs.commit != ''
      uses: actions/cache/restore@v4
      with:
        path: ${{ steps.base.outputs.cache }}
        key: ${{ steps.base.outputs.key }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ steps.base.outputs.key }}-

    - id: run
      shell: bash
      env:
        ENGINE: ${{ inputs.engine }}
        ENGINE_PYTHON: ${{ inputs.python }}
        CHECKS: ${{ inputs.checks }}
        PROFILE: ${{ inputs.profile }}
        ALLOW_SKIP: ${{ inputs.allow-skip }}
        BASELINE: ${{ inputs.baseline }}
        SINCE: ${{ inputs.since }}
        COMMIT: ${{ steps.base.outputs.commit }}
        ARGS: ${{ inputs.args }}
        LIBRARIES: ${{ steps.install.outputs.libraries }}
      run: |
        if [[ -n $COMMIT || $SINCE == auto || $SINCE == none ]]; then SINCE=$COMMIT; fi
        [ -z "$LIBRARIES" ] || export LD_LIBRARY_PATH=$LIBRARIES
        report=$(mktemp -d "$RUNNER_TEMP/mtpcheck-report-XXXXXX")
        echo "report=$report" >> "$GITHUB_OUTPUT"
        args=(
          ${ENGINE_PYTHON:+"--python=$ENGINE_PYTHON"} ${CHECKS:+"--checks=$CHECKS"}
          ${PROFILE:+"--profile=$PROFILE"} ${ALLOW_SKIP:+"--allow-skip=$ALLOW_SKIP"}
          ${SINCE:+"--since=$SINCE"} ${BASELINE:+"--baseline=$BASELINE"} "--out=$report"
        )
        while read -r line; do args+=(${line:+"$line"}); done <<< "$ARGS"
        # An engine's text in the log must not pass for a command to the runner.
        token=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
        echo "::stop-commands::$token"
        status=0
        "$RUNNER_TEMP/mtpcheck-env/bin/mtpcheck" run "${args[@]}" -- "$ENGINE" 2>&1 || status=$?
        echo "::$token::"
        echo "status=$status" >> "$GITHUB_OUTPUT"
        [ ! -f "$report/lcov.info" ] || echo "lcov=$report/lcov.info" >> "$GITHUB_OUTPUT"
        [ ! -f "$report/summary.md" ] || cat "$report/summary.md" >> "$GITHUB_STEP_SUMMARY"
        exit "$status"

    # The command's status is the run's, which the step above has already given to the job.
    - id: annotate
      if: always() && steps.run.outputs.status == '1'
      shell: bash
      env:
        REPORT: ${{ steps.run.outputs.report }}
        LIBRARIES: ${{ steps.install.outputs.libraries }}
      run: |
        [ -z "$LIBRARIES" ] || export LD_LIBRARY_PATH=$LIBRARIES
        "$RUNNER_TEMP/mtpcheck-env/bin/mtpcheck" report --format github -- "$REPORT" || true

    - if: always() && steps.base.outputs.commit != '' && steps.run.outputs.status != ''
      uses: actions/cache/save@v4
      with:
        path: ${{ steps.base.outputs.cache }}
        key: ${{ steps.base.outputs.key }}-${{ github.run_id }}-${{ github.run_attempt }}

    - if: always() && inputs.artifact != '' && steps.run.outputs.report != ''
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.run.outputs.report }}
