name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  linux:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Test landlock, as stock Ubuntu allows it
        run: scripts/test --install backends
        env:
          SANDPEN_TEST_BACKENDS: landlock
      - name: Allow user namespaces
        run: sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
      - name: Run the short suite, but for the parts that need root
        run: scripts/test --install

  desktop:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Ask the doctor
        run: cargo run --locked --bin sandpen -- doctor
      - name: Test the back end
        if: ${{ !cancelled() }}
        run: cargo test --locked -p sandpen-cli --test every_system
      - name: Test the rest
        if: ${{ !cancelled() }}
        run: cargo test --locked --workspace --no-fail-fast
