"""Counts of rows that have one label each."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, Label, Normalize, Resize
from xpmetrics.core import merge_states
from xpmetrics.core.class_inference import count_predictions, drop_absent_classes, reindex_classes
from xpmetrics.core.class_merging import merge_matrix_classes
from xpmetrics.core.specs.labels import ClassSpec, LabelState, MatrixSpec
from xpmetrics.counts.base import Counts
from xpmetrics.counts.hidden_states import HiddenStateCounts
from xpmetrics.counts.ratios import RatioCounts
from xpmetrics.errors import check_choice, format_truncated_list, import_optional_module
from xpmetrics.evaluators.base import Evaluator
from xpmetrics.evaluators.report import format_html_table
from xpmetrics.evaluators.single_label import KappaWeights, Replacement, SingleLabelEvaluator
from xpmetrics.inputs.arrays import get_backend_or_host
from xpmetrics.inputs.classes import read_ignored_labels, read_unique_labels
from xpmetrics.inputs.matrix import read_matrix
from xpmetrics.inputs.ragged import get_batch_shape
from xpmetrics.inputs.shapes import resolve_class_axis
from xpmetrics.kernels.tables import get_label_table_shape
from xpmetrics.result_types import MetricArray, MetricValue, Pair

if TYPE_CHECKING:
    from pandas import DataFrame

_MAX_DISPLAYED_CLASS_COUNT = 30


class Confusion(NamedTuple):
    """An off-diagonal cell of a confusion matrix.

    Attributes:
        true: The true class, by its name in `target_names` if it has one.
        predicted: The predicted class.
        count: The number of such rows, or their total weight.

    Example:
        >>> xpm.ConfusionMatrix(3).update([0, 1, 2, 2], [0, 1, 2, 1]).most_confused(1)
        [Confusion(true=2, predicted=1, count=1)]
    """

    true: Label
    predicted: Label
    count: float  # type: ignore[assignment]


class SingleLabelCounts(RatioCounts, HiddenStateCounts):
    """The base class of `ConfusionMatrix` and `ClassCounts`."""

    _spec_type: ClassVar[type[ClassSpec]]

    def __init__(
        self,
        classes: int | ArrayLike,
        *,
        ignore_index: Label = None,
        class_axis: int | None = None,
        one_hot: bool | None = None,
        target_names: Sequence[str] | None = None,
        threshold: float | None = None,
        logit_threshold: float | None = None,
        groups: int | ArrayLike = None,
        resize: Resize = None,
        align_corners: bool = False,
    ) -> None:
        spec = self._spec_type.from_options(
            classes,
            ignore_index=ignore_index,
            class_axis=class_axis,
            one_hot=one_hot,
            target_names=target_names,
            threshold=threshold,
            logit_threshold=logit_threshold,
            groups=groups,
            resize=resize,
            align_corners=align_corners,
        )
        super().__init__(spec)

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        labels: ArrayLike = None,
        sample_weight: ArrayLike = None,
        *,
        ignore_index: Label = None,
        class_axis: int | None = None,
        one_hot: bool | None = None,
        target_names: Sequence[str] | None = None,
    ) -> Self:
        """Count one set of labels, and infer the classes from them.

        Args:
            y_true: The true labels, in any number of dimensions.
            y_pred: The predicted labels, in the shape of `y_true`.
            labels: The classes, in order, which must include all in the data. By default, those in the data, sorted.
            sample_weight: One weight per label, or one per row of the first axis.
            ignore_index: Rows with this true label, or with any in a list, are not counted.
            class_axis: The axis of the classes in scores and one-hot labels. It is needed if they have more than two
                dimensions.
            one_hot: True if `y_true` and `y_pred` have a class axis, of which the argmax is the label. By default,
                multidimensional label arrays that appear to be one-hot raise `ValueError`; False counts them as labels.
            target_names: The display names of the classes, in class order.

        Returns:
            New counts, which can be updated further.

        Example:
            >>> xpm.ConfusionMatrix.from_predictions(["cat", "dog"], ["dog", "dog"]).labels
            ['cat', 'dog']
        """
        check_choice("one_hot", one_hot, (None, False, True))
        if one_hot:
            classes = labels
            if labels is None:
                shape = get_batch_shape(y_true)
                classes = shape[resolve_class_axis(len(shape), class_axis, "y_true")]
            counts = cls(
                classes, ignore_index=ignore_index, class_axis=class_axis, one_hot=True, target_names=target_names
            )
            return counts.update(y_true, y_pred, sample_weight=sample_weight)
        options = {
            "allow_any_shape": True,
            "reject_one_hot": one_hot is None,
            "ignored_labels": read_ignored_labels(ignore_index),
        }
        spec, state = drop_absent_classes(*count_predictions(cls._spec_type, y_true, y_pred, sample_weight, **options))
        if labels is not None:
            classes = read_unique_labels(labels, "labels")
            if unknown_labels := sorted(set(spec.classes.values) - set(classes)):
                raise ValueError(
                    f"The data contains {format_truncated_list(unknown_labels)}, which labels does not include. Count "
                    "every class, and pass labels= to a metric method; or pass ignore_index."
                )
            spec, state = reindex_classes(spec, state.replace(category_order=None), classes)
        counts = cls(
            spec.classes.values,
            ignore_index=ignore_index,
            class_axis=class_axis,
            one_hot=one_hot,
            target_names=target_names,
        )
        return counts._copy_with_state(merge_states(spec, state))

    def balanced_accuracy(self, *, adjusted: bool = False) -> MetricValue:
        """Compute the mean recall of the classes in `y_true`.

        A class that is predicted but not in `y_true` is excluded, with a warning.

        Args:
            adjusted: Rescale the score so that chance level is 0 and a perfect model scores 1.

        Returns:
            A float, or a 0-d array if the latest batch was from torch, CuPy or JAX.

        Example:
            >>> xpm.ConfusionMatrix(3).update([0, 1, 2, 2], [0, 1, 2, 1]).balanced_accuracy()
            0.833...
        """
        return self._call_evaluator("balanced_accuracy", adjusted)

    def mcc(self) -> MetricValue:
        """Compute the Matthews correlation coefficient, from -1 to 1. It is 0 at chance level.

        It is also 0 if `y_true` or `y_pred` is constant, even if every row is correct.

        Returns:
            A float, or a 0-d array if the latest batch was from torch, CuPy or JAX.

        Example:
            >>> xpm.ConfusionMatrix(3).update([0, 1, 2, 2], [0, 1, 2, 1]).mcc()
            0.7
        """
        return self._call_evaluator("mcc")

    def kappa(
        self, *, labels: ArrayLike = None, weights: KappaWeights = None, replace_undefined_by: float = math.nan
    ) -> MetricValue:
        """Compute Cohen's kappa: agreement beyond chance, from -1 to 1.

        Weighted kappa measures distance along the classes in the data, or along the ordered categories that were
        passed to `from_predictions`. If a category may be absent from the data, pass all categories as `labels`. Only
        a `ConfusionMatrix` takes `labels` and `weights`.

        Args:
            labels: The classes, in order. Rows with any other label are excluded.
            weights: "linear" or "quadratic" to weight a disagreement by the distance between the classes.
            replace_undefined_by: The result, with a warning, if all of `y_true` and `y_pred` is the same label.

        Returns:
            A float, or a 0-d array if the latest batch was from torch, CuPy or JAX.

        Example:
            >>> xpm.ConfusionMatrix(3).update([0, 1, 2, 2], [0, 1, 2, 1]).kappa(weights="quadratic")
            0.8
        """
        return self._call_evaluator("kappa", labels, weights, replace_undefined_by)

    def likelihood_ratios(
        self, *, pos_label: Label = None, replace_undefined_by: Replacement = math.nan
    ) -> Pair[MetricValue]:
        """Compute the positive and negative likelihood ratios of a binary test.

        LR+ is recall / (1 - specificity), and LR- is (1 - recall) / specificity. A good test has a high LR+ and a low
        LR-.

        Args:
            pos_label: The positive class. By default, the greater label.
            replace_undefined_by: The value of an undefined ratio, with a warning: nan, 1, or a dict with the keys "LR+"
                and "LR-".

        Returns:
            LR+ and LR- as floats, or as 0-d arrays if the latest batch was from torch, CuPy or JAX.

        Example:
            >>> xpm.ConfusionMatrix(2).update([1, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 1, 0, 0]).likelihood_ratios()
            (1.5, 0.75)
        """
        return self._call_evaluator("likelihood_ratios", pos_label, replace_undefined_by)


class ClassCounts(SingleLabelCounts):
    """True positives, false positives and false negatives per class, in memory proportional to the number of classes.

    Use it for many classes, such as a vocabulary. It has every metric method of `ConfusionMatrix` that needs no
    off-diagonal cell.

    Args:
        classes: A number K for the labels 0 to K-1, or the labels in the order of the score columns.
        ignore_index: Rows with this true label, or with any in a list, are not counted.
        class_axis: The axis of the classes in scores and one-hot labels. It is needed if they have more than two
            dimensions.
        one_hot: True if `y_true` and `y_pred` have a class axis, of which the argmax is the label. By default,
            multidimensional label arrays that appear to be one-hot raise `ValueError`; False counts them as labels.
        target_names: The display names of the classes, in class order.
        threshold: With two classes, the minimum probability that predicts the second. By default, 0.5.
        logit_threshold: The threshold as a logit, to pass instead of `threshold`.
        groups: A number of groups, their names, "auto" to infer them, or "per_row" for one per row of the first axis.
        resize: "bilinear" for images or "trilinear" for volumes, to interpolate scores to the resolution of `y_true`
            while counting. The resized scores are never stored.
        align_corners: With `resize`, the setting of `torch.nn.functional.interpolate`.

    Example:
        >>> xpm.ClassCounts(50_000, ignore_index=-100).update([7, 9, -100], [7, 8, 3]).accuracy()
        0.5
    """

    _spec_type = ClassSpec


class ConfusionMatrix(SingleLabelCounts):
    """A K by K matrix of counts, with a row per true class and a column per predicted class.

    Its memory grows with the square of K. For many thousands of classes, use `ClassCounts`.

    Args:
        classes: A number K for the labels 0 to K-1, or the labels in the order of the score columns.
        ignore_index: Rows with this true label, or with any in a list, are not counted.
        class_axis: The axis of the classes in scores and one-hot labels. It is needed if they have more than two
            dimensions.
        one_hot: True if `y_true` and `y_pred` have a class axis, of which the argmax is the label. By default,
            multidimensional label arrays that appear to be one-hot raise `ValueError`; False counts them as labels.
        target_names: The display names of the classes, in class order.
        threshold: With two classes, the minimum probability that predicts the second. By default, 0.5.
        logit_threshold: The threshold as a logit, to pass instead of `threshold`.
        groups: A number of groups, their names, "auto" to infer them, or "per_row" for one per row of the first axis.
        resize: "bilinear" for images or "trilinear" for volumes, to interpolate scores to the resolution of `y_true`
            while counting. The resized scores are never stored.
        align_corners: With `resize`, the setting of `torch.nn.functional.interpolate`.

    Example:
        >>> counts = xpm.ConfusionMatrix(["cat", "dog"]).update(["cat", "dog", "dog"], ["cat", "dog", "cat"])
        >>> counts.recall(average=None)
        array([1. , 0.5])
    """

    _spec_type = MatrixSpec
    _spec: MatrixSpec

    @classmethod
    def from_array(
        cls, matrix: ArrayLike, labels: ArrayLike = None, *, target_names: Sequence[str] | None = None
    ) -> Self:
        """Create counts from a precomputed confusion matrix.

        Args:
            matrix: K by K counts or total weights, with a row per true class and a column per predicted class. It is
                copied. Normalizing a matrix by row or column changes its metrics.
            labels: The classes, in order. By default, the names of a data frame's columns, or else 0 to K-1.
            target_names: The display names of the classes, in class order.

        Returns:
            New counts in the library of `matrix`, which can be updated, merged and saved.

        Example:
            >>> xpm.ConfusionMatrix.from_array([[8, 2], [1, 3]], ["ham", "spam"]).recall(pos_label="spam")
            0.75
        """
        cells, classes = read_matrix(matrix, labels)
        table = np.zeros((1, *get_label_table_shape("matrix", len(classes))), cells.dtype)
        table[0, : len(classes)] = cells
        return cls(classes, target_names=target_names)._copy_with_state(
            LabelState({"table": table}).to_backend(get_backend_or_host(matrix))
        )

    def to_array(self, normalize: Normalize = None) -> MetricArray:
        """Return the matrix, with a row per true class and a column per predicted class.

        Args:
            normalize: Divide by the total of each row ("true"), of each column ("pred") or of "all" cells. If a total
                is 0, its cells are 0.

        Returns:
            A new K by K array, in the library of the latest batch.

        Example:
            >>> xpm.ConfusionMatrix(3).update([0, 1, 2, 2], [0, 1, 2, 1]).to_array("true")
            array([[1. , 0. , 0. ],
                   [0. , 1. , 0. ],
                   [0. , 0.5, 0.5]])
        """
        return self._call_evaluator("get_matrix", normalize)

    def to_frame(self, normalize: Normalize = None) -> "DataFrame":
        """Return the matrix as a labelled data frame, which requires pandas.

        Args:
            normalize: Divide by the total of each row ("true"), of each column ("pred") or of "all" cells. If a total
                is 0, its cells are 0.

        Returns:
            A data frame with a row per true class and a column per predicted class, which are identified by their
            `target_names`, if set. After `by_group()`, the index has a first level for the group.

        Example:
            >>> frame = xpm.ConfusionMatrix(["cat", "dog"]).update(["cat", "dog"], ["dog", "dog"]).to_frame()
            >>> frame.loc["cat"].to_dict()
            {'cat': 0, 'dog': 1}
        """
        pandas, names = import_optional_module("pandas", "pandas"), list(self._spec.target_names or self.labels)
        index = pandas.Index(names, name="true")
        if self._by_group:
            groups = pandas.Index(self.groups, tupleize_cols=False)
            index = pandas.MultiIndex.from_product([groups, names], names=["group", "true"])
        cells = self._copy_cells_to_host(normalize).reshape(-1, len(names))
        return pandas.DataFrame(cells, index=index, columns=pandas.Index(names, name="predicted"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        """Return a copy of the matrix on the host, for `np.asarray(counts)`."""
        if copy is False:
            raise ValueError("copy is False, but converting a ConfusionMatrix to an array always copies it.")
        return np.asarray(self._copy_cells_to_host(), dtype)

    def _copy_cells_to_host(self, normalize: Normalize = None) -> Array:
        return self._run_evaluator(lambda evaluator: evaluator.copy_to_host(evaluator.get_matrix(normalize))[0])

    def merge_classes(self, classes: Mapping[Label, ArrayLike]) -> Any:
        """Merge the classes into coarser or overlapping ones, such as the levels of a hierarchy or tumor regions.

        A confusion between two members of a merged class counts as correct for it. Groups are kept.

        Args:
            classes: A mapping from each new class to its members, as labels or `target_names`.

        Returns:
            New counts of the new classes: a `ConfusionMatrix` if each current class is a member of exactly one, and
            otherwise `MultilabelCounts`, in which a class that is a member of none is a negative for all.

        Example:
            >>> counts = xpm.ConfusionMatrix(3).update([0, 1, 2, 2], [1, 1, 2, 1])
            >>> counts.merge_classes({"background": [0], "tumor": [1, 2]}).to_array()
            array([[0, 1],
                   [0, 3]])
            >>> counts.merge_classes({"whole": [1, 2], "core": [2]}).dice(average=None)
            array([0.857..., 0.666...])
        """
        snapshot = self._copy_with_state(self.state)
        snapshot._function_call = None
        snapshot._run_evaluator(Evaluator.copy_to_host)  # This raises for invalid rows that a device has logged.
        merged = Counts.from_state(*merge_matrix_classes(self._spec, snapshot._state, classes), self._by_group)
        merged._function_call, merged._group_calls = self._function_call, self._group_calls
        return merged

    def __getitem__(self, cell: tuple[int | slice, int | slice]) -> MetricValue:
        """Return `counts[i, j]`, the count of true class i predicted as class j.

        Args:
            cell: A row and a column, as indices or slices, and not as labels.

        Returns:
            A float, or a 0-d array if the latest batch was from torch, CuPy or JAX. Slices return an array.

        Example:
            >>> xpm.ConfusionMatrix(3).update([0, 1, 2, 2], [0, 1, 2, 1])[2, 1]
            1.0
        """
        row, column = cell
        return self._call_evaluator("get_cells", row, column)

    def most_confused(self, n: int = 10) -> list[Confusion]:
        """Return the most frequent errors: the largest off-diagonal cells.

        Args:
            n: The maximum number of cells to return.

        Returns:
            Up to `n` nonzero cells, largest first. Classes are identified by their `target_names`, if set.

        Example:
            >>> xpm.ConfusionMatrix(3).update([0, 1, 2, 2], [0, 1, 2, 1]).most_confused()
            [Confusion(true=2, predicted=1, count=1)]
        """
        if self._by_group:
            raise ValueError("most_confused has no group axis. Use counts.group(name).most_confused().")
        if n < 0:
            raise ValueError(f"n must be 0 or more; got {n}.")

        def find_largest_cells(evaluator: SingleLabelEvaluator) -> list[Confusion]:
            evaluator.copy_to_host()
            xp, class_count, class_names = evaluator.xp, self._spec.classes.count, evaluator.get_class_names()
            cells = xp.reshape(evaluator.get_matrix(copy=False), (-1,))
            (index,) = xp.nonzero(cells)
            index = index[index % (class_count + 1) != 0]
            index = xp.take(index, xp.argsort(-xp.take(cells, index), stable=True)[: min(n, index.shape[0])])
            indices_and_counts = (
                evaluator.backend.to_numpy(array).tolist() for array in (index, xp.take(cells, index))
            )
            return [
                Confusion(class_names[i // class_count], class_names[i % class_count], cell_value)
                for i, cell_value in zip(*indices_and_counts, strict=True)
            ]

        return self._run_evaluator(find_largest_cells)

    def _format_cells(self) -> list[tuple[str, ...]] | None:
        if self._by_group or self._spec.classes.count > _MAX_DISPLAYED_CLASS_COUNT:
            return None
        try:
            cells = self._copy_cells_to_host()
        except (ValueError, OverflowError, TypeError):  # The first line of the repr gives the reason.
            return None
        format_spec = ",.0f" if (cells == np.round(cells)).all() else ",.4g"
        rows = zip(self.target_names, cells.tolist(), strict=True)
        return [
            ("true \\ predicted", *self.target_names),
            *((name, *(format(cell, format_spec) for cell in row)) for name, row in rows),
        ]

    def __repr__(self) -> str:
        rows = self._format_cells() or []
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join([super().__repr__(), *("  ".join(map(str.rjust, row, widths)) for row in rows)])

    def _repr_html_(self) -> str | None:
        rows = self._format_cells()
        return super()._repr_html_() if rows is None else format_html_table(rows[0], rows[1:])
