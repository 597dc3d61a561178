"""Plots, HTML and data frames. Class names are escaped, never interpreted as markup."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
import sklearn.metrics as sk
from backends import assert_results_close
from samples import PROBA, Y_TRUE

import xpmetrics as xpm

NAMES = ["<b>", "$5 to $9", r"_$\frac$"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def render_svg(ax):
    buffer = io.StringIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(buffer, format="svg")
    return buffer.getvalue()


@pytest.mark.parametrize("normalize", [None, "true", "pred", "all"])
def test_heat_map(array_backend, normalize):
    counts = xpm.ConfusionMatrix(3, target_names=NAMES).update(array_backend(Y_TRUE), proba=array_backend(PROBA))
    ax = plt.subplots()[1]
    assert xpm.plot.confusion_matrix(counts, normalize, ax=ax) is ax
    assert_results_close(
        ax.images[0].get_array().data, sk.confusion_matrix(Y_TRUE, PROBA.argmax(1), normalize=normalize)
    )
    assert ">$5 to $9<" in render_svg(ax)


def test_a_single_error_among_1000_classes_is_drawn():
    counts = xpm.ConfusionMatrix(1000).update(np.append(np.arange(1000), 3), np.append(np.arange(1000), 701))
    ax = xpm.plot.confusion_matrix(counts)
    assert ax.images[0].get_array()[0, 140] == 1
    assert len(ax.get_xticklabels()) == 10


@pytest.mark.parametrize(
    ("plot_name", "expected"),
    [
        ("roc_curve", lambda: sk.roc_curve(Y_TRUE == 2, PROBA[:, 2])[:2]),
        (
            "precision_recall_curve",
            lambda: sk.precision_recall_curve(Y_TRUE == 2, PROBA[:, 2], drop_intermediate=True)[1::-1],
        ),
        ("reliability_curve", lambda: ([1 / 8, 1 / 4, 1 / 2], [1 / 3, 0, 1 / 2])),
    ],
)
def test_curves(plot_name, expected):
    counts = xpm.ScoreCounts(3, target_names=NAMES).update(Y_TRUE, proba=PROBA)
    ax = getattr(xpm.plot, plot_name)(counts, labels=[0, 1, 2])
    assert_results_close(tuple(ax.lines[-1].get_data()), tuple(expected()))
    svg = render_svg(ax)
    assert all(name in svg for name in ("&lt;b&gt;", *NAMES[1:]))
    assert getattr(xpm.plot, plot_name)(counts).get_legend() is not None


def get_legend_texts(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize("plot_name", ["roc_curve", "precision_recall_curve", "reliability_curve"])
def test_two_models_share_a_plot(plot_name):
    counts, plot = xpm.ScoreCounts(2).update(Y_TRUE == 2, proba=PROBA[:, 2]), getattr(xpm.plot, plot_name)
    ax = plot(counts, name="_new $1$", ax=plot(counts, name="baseline"), color="red", ls="--", ds="default")
    assert [text.split(" (")[0] for text in get_legend_texts(ax)] == ["baseline", "_new $1$"]
    assert (ax.lines[-1].get_color(), ax.lines[-1].get_linestyle()) == ("red", "--")


def test_legend_of_many_classes_names_the_worst():
    y_true = np.arange(300) % 30
    logits = np.random.default_rng(0).normal(size=(300, 30)) + 9 * np.eye(30)[y_true] * (np.arange(30) % 5 > 0)
    texts = get_legend_texts(xpm.plot.roc_curve(xpm.ScoreCounts(30).update(y_true, logits=logits)))
    assert sorted(int(text.split()[0]) for text in texts[:-1]) == [0, 5, 10, 15, 20, 25]
    assert texts[-1] == "24 other classes"


def test_reliability_curve_shows_the_count_of_each_bin():
    counts = xpm.ScoreCounts(2).update([0, 0, 1, 1], proba=[0.1, 0.6, 0.7, 0.8])
    assert [text.get_text() for text in xpm.plot.reliability_curve(counts, n_bins=2).texts] == ["1", "3"]


def test_large_cells_and_long_names_stay_short_and_distinct():
    names = [f"a very long common prefix, {kind}, and a very long common suffix" for kind in ("cat", "dog")]
    ax = xpm.plot.confusion_matrix(xpm.ConfusionMatrix.from_array([[123_456_789, 999_999], [12_345, 9999]], names))
    assert [text.get_text() for text in ax.texts] == ["123M", "1M", "12.3k", "9,999"]
    cat, dog = (label.get_text() for label in ax.get_yticklabels())
    assert ("cat" in cat, "dog" in dog, len(cat) <= 24) == (True, True, True)


def test_html_escapes_names():
    for counts_class in (xpm.ConfusionMatrix, xpm.ClassCounts):
        counts = counts_class(3, target_names=NAMES).update(Y_TRUE, proba=PROBA)
        for html in (counts._repr_html_(), counts.report()._repr_html_()):
            assert "&lt;b&gt;" in html
            assert "<b>" not in html
            assert "$5 to $9" not in html


def test_confusion_matrix_repr_contains_its_cells():
    counts = xpm.ConfusionMatrix.from_predictions(["a", "b", "b"], ["a", "a", "b"])
    assert [line.split() for line in repr(counts).splitlines()[2:]] == [["a", "1", "0"], ["b", "1", "1"]]


def test_report_as_a_frame():
    frame = xpm.ClassCounts(3, target_names=NAMES).update(Y_TRUE, proba=PROBA).report().to_frame()
    assert list(frame.index) == [*NAMES, "accuracy", "macro avg", "weighted avg"]
    assert frame.loc["accuracy"].tolist() == [0.5, 0.5, 0.5, 6]


def test_class_name_equal_to_a_summary_row_name_raises():
    with pytest.raises(ValueError, match="same name"):
        xpm.classification_report(["accuracy", "b"], ["accuracy", "b"], output_dict=True)
