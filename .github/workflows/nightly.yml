name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      new-norm:
        description: Hold later nights to tonight's acceptance and speed
        type: boolean
        default: false

permissions:
  contents: read

concurrency:
  group: nightly

jobs:
  nightly:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 75
    env:
      ENGINE: vllm@0.36.0
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Set up, outside the night's time budget
        run: |
          scripts/setup dev
          .venv/bin/mtpcheck setup "$ENGINE"
      - uses: actions/cache/restore@v4
        with:
          path: reports/history
          key: nights-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: nights-
      - name: Run the night
        env:
          NEW_NORM: ${{ inputs.new-norm && '--new-norm' || '' }}
        # With exec, a job that is cancelled stops mtpcheck itself, which keeps what it has found.
        run: exec .venv/bin/mtpcheck nightly reference "$ENGINE" --against-cpu --fail-on new --out reports/tonight ${NEW_NORM:+"$NEW_NORM"}
      - if: always() && hashFiles('reports/history/night-*.json') != ''
        uses: actions/cache/save@v4
        with:
          path: reports/history
          key: nights-${{ github.run_id }}-${{ github.run_attempt }}
      - if: always() && hashFiles('reports/tonight/summary.md') != ''
        run: cat reports/tonight/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: nightly-${{ github.run_attempt }}
          path: |
            reports/tonight
            reports/history
