# Untested: this has never run on GitHub.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install Qt 5, which Procgen needs
        run: sudo apt-get update && sudo apt-get install -y --no-install-recommends libqt5gui5t64
      - name: Install PyTorch's CPU build, which make then keeps
        run: |
          python -m venv .venv
          pipx run uv pip install --python .venv --torch-backend cpu --requirement requirements.txt
      - run: .ci/run

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Make room for the CUDA image
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: make docker-build
      - run: make docker-reproduce-table2 SCALE=smoke
