# It also runs on each push to main, which gives a pull request's base the same jobs to compare with.
name: Pull request

on:
  pull_request:
  merge_group:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: pull-request-${{ github.event.pull_request.number || github.sha }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - run: .ci/run

  suites:
    name: suites (torch-${{ matrix.torch }}, ${{ matrix.shard }})
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        torch: ["2.13.0"]
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 100
      - uses: ./.github/actions/install
        with:
          torch: ${{ matrix.torch }}
      - run: >-
          qtest run --shard ${{ matrix.shard }}/2 --out run --history history --qtest-require-backends
          --config torch-${{ matrix.torch }} --job "suites (torch-${{ matrix.torch }}, ${{ matrix.shard }})" suites
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: run-suites-torch-${{ matrix.torch }}-${{ matrix.shard }}-attempt-${{ github.run_attempt }}
          path: run

  record:
    needs: suites
    if: ${{ !cancelled() && github.event_name == 'push' }}
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v6
      - uses: ./.github/actions/install
      - uses: actions/download-artifact@v8
        with:
          pattern: run-*
          path: runs
      - run: qtest record runs --history history && .github/history-branch push history
