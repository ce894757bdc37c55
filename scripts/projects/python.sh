# Python with pyenv: a venv made on the host runs a published package's own tests, and a C extension is built.
# shellcheck shell=bash disable=SC2154

prepare() {
  need_pyenv
  fetch python3 -m venv .venv
  fetch .venv/bin/pip install pytest setuptools wheel
  fetch .venv/bin/pip download --no-binary :all: --no-deps --no-build-isolation markupsafe==2.1.5
  tar -xf ./*.tar.gz --strip-components 1 --no-same-owner
  put tests/test_processes.py <<'END'
import multiprocessing


def test_a_pool_works_with_each_start_method():
    for method in ["fork", "spawn", "forkserver"]:
        with multiprocessing.get_context(method).Pool(2) as pool:
            assert pool.map(abs, [-1, -2]) == [1, 2]
END
}

check() {
  inside '. .venv/bin/activate; pip install --no-index --no-build-isolation -e .; python -m pytest -q'
  outside .venv/bin/python -c 'import markupsafe._speedups'
}
