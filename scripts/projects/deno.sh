# Deno: tests with an npm package from the host's cache.
# shellcheck shell=bash disable=SC2154

prepare() {
  need_conda deno
  echo 'import ms from "npm:ms@2"; Deno.test("a minute", () => { if (ms(60000) != "1m") throw 1; });' >main_test.js
  fetch env DENO_TLS_CA_STORE=system DENO_NO_UPDATE_CHECK=1 deno test
}

check() {
  inside 'deno fmt .; deno test --cached-only'
}
