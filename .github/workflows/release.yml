# Builds every package, and installs and uses each on its own system. Only a tag publishes. See docs/releasing.md.
name: Release

on:
  push:
    tags: ["v*"]
  pull_request:
    paths: [.github/workflows/release.yml, scripts/release/**, scripts/fetch-cross]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  SANDPEN_URL: ${{ github.server_url }}/${{ github.repository }}
  PYTHONUTF8: "1"

jobs:
  test:
    if: github.ref_type == 'tag'
    uses: ./.github/workflows/test.yml

  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { os: ubuntu-24.04, target: x86_64-unknown-linux-musl }
          - { os: ubuntu-24.04, target: aarch64-unknown-linux-gnu }
          - { os: ubuntu-24.04, target: aarch64-unknown-linux-musl }
          - { os: macos-15, target: aarch64-apple-darwin }
          - { os: macos-15, target: x86_64-apple-darwin }
          - { os: windows-2025, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python scripts/release build binaries ${{ matrix.target }}
      - uses: actions/upload-artifact@v4
        with:
          name: binary-${{ matrix.target }}
          path: binaries

  pack:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          pattern: binary-*
          path: binaries
          merge-multiple: true
      - run: python3 scripts/release pack binaries release
      - name: Check that the tag names this version
        if: github.ref_type == 'tag'
        run: ls "release/sandpen-${GITHUB_REF_NAME#v}.tgz"
      - name: Build each crate from its package
        run: |
          python3 scripts/release crates "$RUNNER_TEMP/crates"
          cd "$RUNNER_TEMP/crates" && cargo package --locked
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: release

  try:
    needs: pack
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v4
        with:
          name: release
          path: release
      - run: python scripts/release try release
      - name: Try on Alpine, in Docker
        if: runner.os == 'Linux'
        run: >-
          docker run --rm --volume "$PWD:/sandpen:ro" --workdir /sandpen alpine:3.22
          sh -c 'apk add curl gcc musl-dev npm python3 && python3 scripts/release try release'
      - name: Try the formula
        if: runner.os == 'macOS'
        run: |
          brew tap-new --no-git local/trial
          sed "s|$SANDPEN_URL/releases/download/[^/]*|file://$PWD/release|" release/sandpen.rb \
            >"$(brew --repository local/trial)/Formula/sandpen.rb"
          brew install local/trial/sandpen
          brew test local/trial/sandpen

  # One job for each place, so that one which fails can be run again alone.
  github:
    if: github.event_name == 'push'
    needs: [test, try]
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      attestations: write
      contents: write
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: release
      - uses: actions/attest-build-provenance@v2
        with:
          subject-checksums: SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --notes "See CHANGELOG.md." ./*
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}

  pypi:
    needs: github
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: release
      - run: mkdir dist && mv ./*.whl dist
      - uses: pypa/gh-action-pypi-publish@v1.12.4
        with:
          skip-existing: true

  npm:
    needs: github
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: release
      - name: Publish the binaries, and then the package that needs them
        run: |
          registry=$(npm config get registry)
          npm config set "${registry#https:}:_authToken" "$NPM_TOKEN"
          for package in ./sandpen-[a-z]*.tgz ./sandpen-[0-9]*.tgz; do
            name=$(tar -xOf "$package" package/package.json | jq -r '"\(.name)@\(.version)"')
            [[ $(npm view "$name" version 2>/dev/null) ]] || npm publish --access public --provenance "$package"
          done
        env:
          NPM_TOKEN: ${{ secrets.NPM_TOKEN }}

  crates:
    needs: github
    runs-on: ubuntu-24.04
    environment: release
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: python3 scripts/release crates "$RUNNER_TEMP/crates"
      # `pack` has built them. No build script runs with the token.
      - run: cd "$RUNNER_TEMP/crates" && cargo publish --locked --no-verify
        env:
          CARGO_REGISTRY_TOKEN: ${{ secrets.CARGO_REGISTRY_TOKEN }}
