"""The result log that all processes of a qualification append to."""

import json
import os
from pathlib import Path

LOG_PATH_VARIABLE = "XPMETRICS_QUALIFICATION_LOG"


def append_record(record_type, **fields):
    # One unbuffered append for each record, so that concurrent processes do not interleave their lines.
    with open(os.environ[LOG_PATH_VARIABLE], "ab", buffering=0) as log:
        log.write(json.dumps({"type": record_type, **fields}).encode() + b"\n")


def read_records(record_type):
    records = map(json.loads, Path(os.environ[LOG_PATH_VARIABLE]).read_text().splitlines())
    return [record for record in records if record["type"] == record_type]
