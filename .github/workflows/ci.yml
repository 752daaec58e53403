name: CI

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Make room for the engines
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Fetch FastDeploy's history
        run: git clone --quiet --bare https://github.com/gongshaotian/FastDeploy ~/.cache/mtpcheck/git/fastdeploy.git
      - run: .ci/run

  action:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./
        with:
          engine: reference
          profile: quick
