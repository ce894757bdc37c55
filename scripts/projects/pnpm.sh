# pnpm: an install from the host's store.
# shellcheck shell=bash disable=SC2154

prepare() {
  need_conda pnpm
  echo '{"name": "app", "scripts": {"test": "node test.js"}}' >package.json
  echo 'require("assert").ok(require("is-odd")(3));' >test.js
  fetch pnpm add is-odd
  rm -r node_modules
}

check() {
  inside 'pnpm install --offline; pnpm test'
  outside node test.js
}
