name: test
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container: nvidia/cuda:13.0.0-cudnn-devel-ubuntu24.04 # for nvcc; the tests need no GPU
    steps:
      - uses: actions/checkout@v4
      - run: scripts/test
