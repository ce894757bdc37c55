# Python's interactive console.
# shellcheck shell=bash disable=SC2154

prepare() {
  need_pyenv
}

check() {
  printf 'import sys; print(sys.stdin.isatty(), 6 * 7)\nexit()\n' | console python3 >screen
  cat screen && grep -aq 'True 42' screen
}
