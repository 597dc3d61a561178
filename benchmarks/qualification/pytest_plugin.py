"""Log each test's outcome as it finishes, so that a run that reaches its timeout still has results."""

import os
import random

from qualification.records import append_record

PART_VARIABLE = "XPMETRICS_QUALIFICATION_PART"


def pytest_collection_modifyitems(items):
    # After a timeout, the finished tests are then a sample of all modules.
    random.Random(0).shuffle(items)


def pytest_collection_finish(session):
    append_record("collection", part=os.environ[PART_VARIABLE], test_count=len(session.items))


def pytest_collectreport(report):
    if not report.passed:
        _log_report(report)


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        _log_report(report)


def _log_report(report):
    if "PYTEST_XDIST_WORKER" not in os.environ:  # The controller receives every worker's reports.
        details = report.longrepr[2] if report.skipped and isinstance(report.longrepr, tuple) else report.longreprtext
        append_record(
            "test", part=os.environ[PART_VARIABLE], name=report.nodeid, outcome=report.outcome, details=details[-3000:]
        )
