"""A pytest plugin that prints one line for each reason to skip, such as a missing service, instead of one per test."""

from collections import Counter


def pytest_terminal_summary(terminalreporter):
    reports = terminalreporter.stats.get("skipped")
    if not reports or terminalreporter.hasopt("s"):
        return
    reasons = Counter(report.longrepr[2].removeprefix("Skipped: ") for report in reports)
    terminalreporter.section("skipped tests (CONTRIBUTING.md has details; -rs lists each test)", yellow=True)
    for reason, count in reasons.most_common():
        terminalreporter.line(f"{count:5} skipped: {reason}")
