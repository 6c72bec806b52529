name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  fuzz:
    runs-on: ubuntu-latest
    timeout-minutes: 80
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/cache/restore@v4
        id: toolchain
        with:
          path: ~/.cache/gpudiff
          key: nightly-toolchain-${{ hashFiles('backends/toolchain.py', 'backends/drivers.py') }}
      # A cache entry cannot change, so each night saves a new one and starts from the latest.
      - uses: actions/cache/restore@v4
        id: corpus
        with:
          path: gpudiff-corpus
          key: corpus-${{ matrix.shard }}-${{ github.run_id }}
          restore-keys: corpus-${{ matrix.shard }}-
      - run: pip install tox
      - run: tox -e nightly -- --seed ${{ github.run_id }} --shard ${{ matrix.shard }}/4 --out run
      # Saved by hand, because a night with a new finding fails, and a failed job saves no cache.
      - if: always() && steps.toolchain.outputs.cache-hit != 'true'
        uses: actions/cache/save@v4
        with:
          path: ~/.cache/gpudiff
          key: ${{ steps.toolchain.outputs.cache-primary-key }}
      - if: always()
        uses: actions/cache/save@v4
        with:
          path: gpudiff-corpus
          key: ${{ steps.corpus.outputs.cache-primary-key }}
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: shard-${{ matrix.shard }}
          path: run

  report:
    needs: fuzz
    if: always()
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          path: shards
      - run: pip install .
      - run: gpudiff report shards/* --baseline baselines/mlir-21.toml --out report
      - if: always()
        run: cat report/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: report
          path: report
