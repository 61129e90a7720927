name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    # The test servers come from Debian 12's packages.
    runs-on: ubuntu-latest
    container: golang:1.26-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - run: apt-get update && apt-get install -y bzip2
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run
        env:
          GOFLAGS: -buildvcs=false
