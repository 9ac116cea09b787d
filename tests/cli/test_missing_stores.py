from pathlib import Path

from typer.testing import CliRunner

from erstwhile.cli import app


def test_a_dry_run_leaves_no_store_behind():
    Path("notes.md").write_text("The kiln is electric.")
    result = CliRunner().invoke(app, ["import", "notes.md", "--dry-run", "--store", "new/memory.db"])
    summary, scopes, sample = result.stdout.splitlines()
    assert scopes.startswith("Shared with every user: 1.")
    assert (result.exit_code, summary) == (0, "Would add 1 episode (1 document).")
    assert sample.startswith("Sample: ") and "The kiln is electric." in sample
    assert not Path("new").exists()


def test_revoking_a_key_in_a_mistyped_store_says_so():
    result = CliRunner().invoke(app, ["keys", "revoke", "0123", "--store", "typo.db"])
    assert "there is no store at typo.db" in result.stderr
    assert not Path("typo.db").exists()
