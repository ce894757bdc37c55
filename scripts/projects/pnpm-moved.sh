# pnpm with a store that its settings move: the install uses that store, and makes none in the project.
# shellcheck shell=bash disable=SC2154,SC2016

# Settings of its own, so that the other projects keep the usual store. pnpm has read both files.
variables+=(XDG_CONFIG_HOME="$home/.config-pnpm")

prepare() {
  need_conda pnpm
  echo "store-dir=~/.pnpm-store" | put "$home/.config-pnpm/pnpm/rc"
  echo "storeDir: ~/.pnpm-store" | put "$home/.config-pnpm/pnpm/config.yaml"
  echo '{"name": "app", "scripts": {"test": "node test.js"}}' >package.json
  echo 'require("assert").ok(require("is-even")(4));' >test.js
  fetch pnpm add is-even
  test -d "$home/.pnpm-store"
  rm -r node_modules
}

check() {
  inside 'pnpm install --offline; pnpm test'
  test ! -e .pnpm-store
  outside node test.js
  # Only an overlay has the store at the host's path.
  if inside 'test "$SANDPEN" = namespaces'; then
    outside pnpm remove --config.offline=true is-even
  fi
}
