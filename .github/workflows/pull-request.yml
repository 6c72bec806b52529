name: Pull request

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    container: python:3.11-bookworm
    timeout-minutes: 40
    env:
      GPUDIFF_CACHE: /var/cache/gpudiff
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: /var/cache/gpudiff
          key: toolchains-${{ runner.arch }}-${{ hashFiles('backends/toolchain.py', 'backends/drivers.py') }}
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
      - run: .venv/bin/tox -e fuzz -- --out run
      - if: always() && hashFiles('run/summary.md') != ''
        run: cat run/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: always() && hashFiles('run/summary.md') != ''
        uses: actions/upload-artifact@v4
        with:
          name: report
          path: run
