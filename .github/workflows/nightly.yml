name: Nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: nightly

env:
  SHARDS: 4

jobs:
  plan:
    name: plan (torch-${{ matrix.torch }})
    runs-on: ubuntu-latest
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        torch: ["2.13.0", "2.14.1", "2.15.0"]
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/install
        with:
          torch: ${{ matrix.torch }}
      - run: >-
          qtest plan --shards "$SHARDS" --out plan.json --history history
          --config nightly-torch-${{ matrix.torch }} --qtest-tier nightly --qtest-require-backends
      # Without the attempt in its name: a shard that is rerun must get the plan that the others had.
      - uses: actions/upload-artifact@v5
        with:
          name: plan-torch-${{ matrix.torch }}
          path: plan.json
          overwrite: true

  suites:
    name: suites (torch-${{ matrix.torch }}, ${{ matrix.shard }})
    needs: plan
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        torch: ["2.13.0", "2.14.1", "2.15.0"]
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 100
      - uses: ./.github/actions/install
        with:
          torch: ${{ matrix.torch }}
      - uses: actions/download-artifact@v6
        with:
          name: plan-torch-${{ matrix.torch }}
      - run: >-
          qtest run --plan plan.json --shard "${{ matrix.shard }}/$SHARDS" --out run --history history
          --config nightly-torch-${{ matrix.torch }} --job "suites (torch-${{ matrix.torch }}, ${{ matrix.shard }})"
      - if: always()
        uses: actions/upload-artifact@v5
        with:
          name: run-suites-torch-${{ matrix.torch }}-${{ matrix.shard }}-attempt-${{ github.run_attempt }}
          path: run

  report:
    needs: suites
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/install
      - uses: actions/download-artifact@v6
        with:
          pattern: run-*
          path: runs
      - run: qtest triage runs --history history --format markdown >> "$GITHUB_STEP_SUMMARY"
      # Failures are history too. A run that was started by hand is not trunk's, and is left out.
      - if: ${{ !cancelled() }}
        run: qtest record runs --history history && .github/history-branch push history
