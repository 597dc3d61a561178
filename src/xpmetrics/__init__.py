"""Classification metrics, computed from counts that are accumulated on the device of the predictions."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from xpmetrics.counts.base import Counts
from xpmetrics.counts.contingency import ContingencyCounts
from xpmetrics.counts.groups import GroupScore
from xpmetrics.counts.multilabel import MultilabelCounts
from xpmetrics.counts.objects import InstanceCounts, PanopticCounts
from xpmetrics.counts.ranking import RankingCounts
from xpmetrics.counts.scores import ScoreCounts
from xpmetrics.counts.single_label import ClassCounts, Confusion, ConfusionMatrix
from xpmetrics.counts.spans import SpanCounts
from xpmetrics.counts.top_k import TopKCounts
from xpmetrics.errors import UndefinedMetricError, UndefinedMetricWarning
from xpmetrics.evaluators.report import Report
from xpmetrics.evaluators.threshold_search import BestThreshold
from xpmetrics.functions.areas import average_precision_score, roc_auc_score
from xpmetrics.functions.clustering import (
    adjusted_mutual_info_score,
    adjusted_rand_score,
    clustering_accuracy_score,
    completeness_score,
    contingency_matrix,
    fowlkes_mallows_score,
    homogeneity_completeness_v_measure,
    homogeneity_score,
    mutual_info_score,
    normalized_mutual_info_score,
    pair_confusion_matrix,
    rand_score,
    v_measure_score,
    variation_of_information,
)
from xpmetrics.functions.curves import (
    auc,
    calibration_curve,
    confusion_matrix_at_thresholds,
    det_curve,
    metric_at_thresholds,
    precision_recall_curve,
    roc_curve,
)
from xpmetrics.functions.losses import (
    brier_score_loss,
    d2_brier_score,
    d2_log_loss_score,
    hinge_loss,
    log_loss,
    top_k_accuracy_score,
)
from xpmetrics.functions.matrices import confusion_matrix, multilabel_confusion_matrix
from xpmetrics.functions.overall import (
    accuracy_score,
    balanced_accuracy_score,
    class_likelihood_ratios,
    cohen_kappa_score,
    hamming_loss,
    matthews_corrcoef,
    zero_one_loss,
)
from xpmetrics.functions.per_class import (
    classification_report,
    diagnostic_odds_ratio_score,
    f1_score,
    false_negative_rate_score,
    false_positive_rate_score,
    fbeta_score,
    geometric_mean_score,
    informedness_score,
    jaccard_score,
    markedness_score,
    npv_score,
    precision_recall_fscore_support,
    precision_score,
    recall_score,
    specificity_score,
)
from xpmetrics.functions.ranking import (
    coverage_error,
    dcg_score,
    label_ranking_average_precision_score,
    label_ranking_loss,
    ndcg_score,
)
from xpmetrics.kernels import kernel_tier, use_tier
from xpmetrics.uncertainty.comparison import compare, mcnemar_test
from xpmetrics.uncertainty.delong import delong_interval, delong_test
from xpmetrics.uncertainty.intervals import bootstrap, bootstrap_report
from xpmetrics.uncertainty.results import Comparison, Interval, McNemar
from xpmetrics.uncertainty.slices import bootstrap_groups

if TYPE_CHECKING:
    from xpmetrics import distributed as distributed
    from xpmetrics import integrations as integrations
    from xpmetrics import plot as plot

__version__ = "0.3.0"
__all__ = [
    "BestThreshold",
    "ClassCounts",
    "Comparison",
    "Confusion",
    "ConfusionMatrix",
    "ContingencyCounts",
    "Counts",
    "GroupScore",
    "InstanceCounts",
    "Interval",
    "McNemar",
    "MultilabelCounts",
    "PanopticCounts",
    "RankingCounts",
    "Report",
    "ScoreCounts",
    "SpanCounts",
    "TopKCounts",
    "UndefinedMetricError",
    "UndefinedMetricWarning",
    "accuracy_score",
    "adjusted_mutual_info_score",
    "adjusted_rand_score",
    "auc",
    "average_precision_score",
    "balanced_accuracy_score",
    "bootstrap",
    "bootstrap_groups",
    "bootstrap_report",
    "brier_score_loss",
    "calibration_curve",
    "class_likelihood_ratios",
    "classification_report",
    "clustering_accuracy_score",
    "cohen_kappa_score",
    "compare",
    "completeness_score",
    "confusion_matrix",
    "confusion_matrix_at_thresholds",
    "contingency_matrix",
    "coverage_error",
    "d2_brier_score",
    "d2_log_loss_score",
    "dcg_score",
    "delong_interval",
    "delong_test",
    "det_curve",
    "diagnostic_odds_ratio_score",
    "f1_score",
    "false_negative_rate_score",
    "false_positive_rate_score",
    "fbeta_score",
    "fowlkes_mallows_score",
    "geometric_mean_score",
    "hamming_loss",
    "hinge_loss",
    "homogeneity_completeness_v_measure",
    "homogeneity_score",
    "informedness_score",
    "jaccard_score",
    "kernel_tier",
    "label_ranking_average_precision_score",
    "label_ranking_loss",
    "log_loss",
    "markedness_score",
    "matthews_corrcoef",
    "mcnemar_test",
    "metric_at_thresholds",
    "multilabel_confusion_matrix",
    "mutual_info_score",
    "ndcg_score",
    "normalized_mutual_info_score",
    "npv_score",
    "pair_confusion_matrix",
    "precision_recall_curve",
    "precision_recall_fscore_support",
    "precision_score",
    "rand_score",
    "recall_score",
    "roc_auc_score",
    "roc_curve",
    "specificity_score",
    "top_k_accuracy_score",
    "use_tier",
    "v_measure_score",
    "variation_of_information",
    "zero_one_loss",
]


if not TYPE_CHECKING:  # Type checkers would accept any misspelled name if they saw `__getattr__`.

    def __getattr__(name: str) -> ModuleType:
        # These submodules depend on torch or Matplotlib, so they are imported on first access.
        if name in ("distributed", "integrations", "plot"):
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
