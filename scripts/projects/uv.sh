# uv: a project synced from the host's cache.
# shellcheck shell=bash disable=SC2154

prepare() {
  need_pyenv
  need_conda uv
  fetch uv init --bare --name project
  fetch uv add --native-tls pytest
  rm -r .venv
  echo 'def test_sum(): assert 1 + 1 == 2' >test_sum.py
}

check() {
  inside 'uv sync --offline; uv run --offline pytest -q'
  outside .venv/bin/pytest -q
}
