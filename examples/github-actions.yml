# Copy to .github/workflows/partcheck.yml. It expects partcheck's source in third_party/partcheck,
# and partcheck.toml and its baseline at the top of the repository.
name: partcheck
on: [push, pull_request]

jobs:
  gate:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]  # No more than the gate has entries.
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true
          lfs: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/cache@v4
        with:
          path: ~/.cache/partcheck/builds
          key: partcheck-builds-${{ hashFiles('partcheck.toml') }}
      - run: sudo apt-get update && sudo apt-get install -y libgomp1 libquadmath0
      - run: pip install ./third_party/partcheck
      # Build your backend here.
      - run: partcheck gate --shard ${{ matrix.shard }}/2 --junit partcheck.xml --markdown "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: partcheck-${{ matrix.shard }}
          path: partcheck.xml
