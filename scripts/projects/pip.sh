# pip: into a new venv, and into the user's own library, which stays private to the workspace.
# shellcheck shell=bash disable=SC2154

prepare() {
  need_pyenv
  fetch pip download --dest wheels requests six
}

check() {
  inside 'python3 -m venv --without-pip .venv; pip --python .venv/bin/python install --no-index -f wheels requests'
  outside .venv/bin/python -c 'import requests'
  inside 'pip install --user --no-index -f wheels six'
  # It finds the interpreter's own library read-only, and takes the user's.
  inside 'pip install --no-index -f wheels requests; pip list'
  inside 'python3 -c "import six, requests"; normalizer --version'
  outside sh -c '! python3 -c "import six"'
}
