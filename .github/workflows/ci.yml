name: CI
on:
  push:
    branches: [main]
  pull_request:

jobs:
  check:
    runs-on: ubuntu-24.04
    container: python:3.11-bookworm # .ci/run installs Debian's packages.
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: ~/.cache/partcheck/builds
          key: builds-${{ hashFiles('partcheck/runtime/builds.py') }}
      - run: .ci/run
