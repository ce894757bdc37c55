# This repository: its tests that start no sandbox.
# shellcheck shell=bash disable=SC2154

prepare() {
  need_rustup
  git -C "$repository" archive HEAD | tar -x
  fetch cargo fetch --locked
}

check() {
  inside 'cargo test --locked -p sandpen-policy -p sandpen-gate'
}
