# Sourced by .ci/run: makes a new clone's .venv from conda-forge's build of the oldest supported Python.
# That build is optimised by profile, and runs the tests much faster than one that pyenv compiled.

if [ ! -f .venv/installed.txt ]; then
  # Inside .venv, so that neither outlives the other.
  python_home=$PWD/.venv/base
  rm -rf "$python_home"
  micromamba create --yes --quiet --prefix "$python_home" --override-channels --channel conda-forge python=3.11

  # Most users have the system's SQLite, which is older and has lower limits, so the tests use that if they can.
  mkdir "$python_home/unused"
  mv "$python_home"/lib/libsqlite3* "$python_home/unused"
  "$python_home/bin/python" -c 'import sqlite3' 2>/dev/null || mv "$python_home"/unused/* "$python_home/lib"

  python=$python_home/bin/python
fi
