# Bun: an install from the host's cache.
# shellcheck shell=bash disable=SC2154

prepare() {
  need_conda bun
  echo '{"name": "app"}' >package.json
  echo 'test("three is odd", () => expect(require("is-odd")(3)).toBe(true));' >odd.test.js
  fetch bun add is-odd
  rm -r node_modules
}

check() {
  # Bun looks its registry up even when it needs nothing from it.
  inside 'bun install --frozen-lockfile' 2>&1 | grep -v 'sandpen: denied connecting'
  inside 'bun test'
  outside bun test
}
