#!/bin/sh
# Installs covertrack and its test tools into .venv, then runs the tests. Arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."
[ -x .venv/bin/python ] || "${PYTHON:-python3}" -m venv .venv
.venv/bin/python -m pip install --quiet uv
.venv/bin/uv pip install --quiet --python .venv/bin/python --editable '.[test]'
exec .venv/bin/python -m pytest --numprocesses auto --dist loadfile "$@"
