# mise: a project's tool is run through a shim, and a task through mise.
# shellcheck shell=bash disable=SC2154

variables+=(PATH="$home/.local/share/mise/shims:$home/tools/bin:/usr/bin:/bin")

prepare() {
  need_conda mise
  install -D "$(command -v node)" "$home/.local/share/mise/installs/node/20.0.0/bin/node"
  printf '[tools]\nnode = "20.0.0"\n[tasks.test]\nrun = "node -p process.execPath"\n' >mise.toml
  fetch mise trust
  fetch env MISE_OFFLINE=1 mise reshim
}

check() {
  inside 'node -p process.execPath | grep installs/node; mise run test | grep installs/node'
}
