import os
import subprocess
import sys
from pathlib import Path

TESTS = """
import pytest

@pytest.mark.parametrize("number", range(3))
def test_query(number):
    pytest.skip("needs a database")

@pytest.mark.skip(reason="needs a database")
def test_migration():
    pass

def test_page():
    pytest.skip("needs a browser")
"""


def test_skips_from_all_workers_are_counted_by_reason():
    Path("test_services.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-p", "xdist.plugin", "-p", "tests.skips", "--numprocesses=2"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_XDIST")}
    output = subprocess.check_output(command, text=True, env=environment)
    lines = [line.strip() for line in output.splitlines() if "needs a" in line]
    assert lines == ["4 skipped: needs a database", "1 skipped: needs a browser"]
