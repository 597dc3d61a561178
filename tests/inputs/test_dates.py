"""Dates and times are valid labels, represented by their ISO 8601 strings."""

import datetime
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sklearn.metrics as sk
from backends import assert_results_close
from optional_packages import import_optional

import xpmetrics as xpm

pl = import_optional("polars")

ISO_STRINGS = ["1969-12-31", "2024-01-02", "2024-01-02T09:30", "2024-01-02T09:30:05"]
TIMES = np.array(ISO_STRINGS, "M8[s]")
Y_TRUE, Y_PRED = TIMES[np.random.default_rng(0).integers(0, 4, (2, 60))]
FORMS = {
    "nanoseconds": lambda v: v.astype("M8[ns]"),
    "big-endian": lambda v: v.astype(">M8[ms]"),
    "scalars": list,
    "datetimes": lambda v: v.tolist(),
    "zoned datetimes": lambda v: list(pd.to_datetime(v, utc=True).tz_convert("Asia/Tokyo").to_pydatetime()),
    "pandas": pd.Series,
    "zoned pandas": lambda v: pd.Series(pd.to_datetime(v, utc=True).tz_convert("Asia/Tokyo")),
    "categories": lambda v: pd.Series(v, dtype="category"),
    "polars": lambda v: pl.Series(v.astype("M8[us]")),
    "arrow": pa.array,
}


@pytest.mark.parametrize("form", FORMS)
def test_times_in_any_form_equal_scikit_learn(host_backend, form):
    assert_results_close(xpm.confusion_matrix(FORMS[form](Y_TRUE), Y_PRED), sk.confusion_matrix(Y_TRUE, Y_PRED))
    assert xpm.ConfusionMatrix.from_predictions(Y_TRUE, FORMS[form](Y_PRED)).labels == ISO_STRINGS


def test_pos_label_accepts_any_datetime_unit():
    months = np.array(["2024-01", "2024-02", "2024-02"], "M8[M]")
    for name in (months[1], np.datetime64("2024-02-01", "ns"), datetime.date(2024, 2, 1), "2024-02-01"):
        assert xpm.recall_score(months, months[[0, 0, 1]], pos_label=name) == 0.5


def test_counts_of_times_are_saved_and_loaded():
    saved = json.dumps(xpm.ConfusionMatrix(TIMES).update(Y_TRUE, Y_PRED).state_dict())
    loaded = xpm.ConfusionMatrix(TIMES.astype("M8[ns]")).load_state_dict(json.loads(saved))
    assert_results_close(loaded.update(Y_TRUE, Y_PRED).to_array(), 2 * sk.confusion_matrix(Y_TRUE, Y_PRED))


def test_missing_time_raises():
    times = np.array(["2024-01-01", "NaT"], "M8[D]")
    for y_true in (times, pd.Series(times).tolist()):
        with pytest.raises(ValueError, match="missing value"):
            xpm.accuracy_score(y_true, times[[0, 0]])


def test_dates_match_strings_in_any_iso_format():
    times = pd.Series(pd.to_datetime(["2024-01-01 09:30", "2024-01-02 00:00"]))
    for strings in (times.astype(str), [time.isoformat() for time in times]):
        assert xpm.accuracy_score(times, strings) == xpm.accuracy_score(strings, times.tolist()) == 1
    with pytest.raises(ValueError, match="y_pred contains strings that are not ISO dates"):
        xpm.accuracy_score(times, ["01/01/2024", "02/01/2024"])
