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
    name: plan (torch-${{ matrix.torch }}, ${{ matrix.cpu }})
    runs-on: ${{ matrix.cpu == 'arm' && 'ubuntu-24.04-arm' || 'ubuntu-latest' }}
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        torch: ["2.13.0", "2.14.1", "2.15.0"]
        cpu: [x86, avx2, arm]
        exclude:
          - {torch: "2.14.1", cpu: avx2}
          - {torch: "2.14.1", cpu: arm}
    env:
      # torch has neither fbgemm nor the x86 engine on Arm.
      REQUIRE: ${{ matrix.cpu == 'arm' && '--qtest-require-backend=qnnpack' || '--qtest-require-backends' }}
    steps:
      - uses: actions/checkout@v6
      - uses: ./.github/actions/install
        with:
          torch: ${{ matrix.torch }}
      - run: >-
          qtest plan --shards "$SHARDS" --out plan.json --history history
          --config nightly-torch-${{ matrix.torch }}-${{ matrix.cpu }} --qtest-tier nightly "$REQUIRE" suites
      # Without the attempt in its name: a shard that is rerun must get the plan that the others had.
      - uses: actions/upload-artifact@v7
        with:
          name: plan-torch-${{ matrix.torch }}-${{ matrix.cpu }}
          path: plan.json
          overwrite: true

  suites:
    name: suites (torch-${{ matrix.torch }}, ${{ matrix.cpu }}, ${{ matrix.shard }})
    needs: plan
    if: ${{ !cancelled() }}
    runs-on: ${{ matrix.cpu == 'arm' && 'ubuntu-24.04-arm' || 'ubuntu-latest' }}
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        torch: ["2.13.0", "2.14.1", "2.15.0"]
        cpu: [x86, avx2, arm]
        shard: [1, 2, 3, 4]
        exclude:
          - {torch: "2.14.1", cpu: avx2}
          - {torch: "2.14.1", cpu: arm}
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 100
      - uses: ./.github/actions/install
        with:
          torch: ${{ matrix.torch }}
      - name: Keep each library of kernels to AVX2
        if: matrix.cpu == 'avx2'
        run: |
          {
            echo ATEN_CPU_CAPABILITY=avx2
            echo ONEDNN_MAX_CPU_ISA=AVX2
            echo FBGEMM_ENABLE_INSTRUCTIONS=AVX2
            echo MKL_ENABLE_INSTRUCTIONS=AVX2
          } >> "$GITHUB_ENV"
      - uses: actions/download-artifact@v8
        with:
          name: plan-torch-${{ matrix.torch }}-${{ matrix.cpu }}
      - run: >-
          qtest run --plan plan.json --shard "${{ matrix.shard }}/$SHARDS" --out run --history history
          --config nightly-torch-${{ matrix.torch }}-${{ matrix.cpu }}
          --job "suites (torch-${{ matrix.torch }}, ${{ matrix.cpu }}, ${{ matrix.shard }})"
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: run-torch-${{ matrix.torch }}-${{ matrix.cpu }}-${{ matrix.shard }}-attempt-${{ github.run_attempt }}
          path: run

  report:
    needs: suites
    if: ${{ !cancelled() }}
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
      - run: qtest triage runs --history history --format markdown >> "$GITHUB_STEP_SUMMARY"
      # Failures are history too. A run that was started by hand is not trunk's, and is left out.
      - if: ${{ !cancelled() }}
        run: |
          qtest record runs --history history
          qtest history --history history --prune 1000
          .github/history-branch push history

  trends:
    needs: report
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
      id-token: write
      pages: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
      - uses: ./.github/actions/install
      - run: |
          mkdir site
          qtest history --history history --format html > site/index.html
          tar --create --file artifact.tar --directory site .
      - uses: actions/upload-artifact@v7
        with:
          name: github-pages
          path: artifact.tar
          overwrite: true
      - id: pages
        uses: actions/deploy-pages@v5
