"""The headline benchmark cases, each with its target speedup over the fastest baseline."""

from functools import partial

import clusters
import grouped
import jobs
import objects
import ranking
import segmentation
import spans
import torch

SEGMENTATION = partial(jobs.make_logits_update_case, (8, 19, 512, 512), ignore_index=255)
VOCABULARY = partial(jobs.make_logits_update_case, (2048, 50_257), torch.bfloat16)
AGAINST_SKLEARN = partial(clusters.make_score_case, row_count=10**6, cluster_count=100, only_baseline="scikit-learn")

CPU_CASES = [
    ("`f1_score` macro, 1e3 labels, K=10", partial(jobs.make_macro_f1_case, 10**3, 10), 4),
    ("same, 1e5", partial(jobs.make_macro_f1_case, 10**5, 10), 3),
    ("same, 1e7", partial(jobs.make_macro_f1_case, 10**7, 10), 12),
    ("same, 1e7, 90% right, in runs", partial(jobs.make_macro_f1_case, 10**7, 10, "runs"), 12),
    ("same, 1e7, K=1000", partial(jobs.make_macro_f1_case, 10**7, 1000), 8),
    ("`classification_report`, 1e6, K=10", partial(jobs.make_report_case, 10**6, 10), 200),
    ("`update`, float32 logits 256 x 10", partial(jobs.make_logits_update_case, (256, 10)), 4),
    ("same, 256 x 1000", partial(jobs.make_logits_update_case, (256, 1000)), 5),
    ("same, 50,000 x 1000", partial(jobs.make_logits_update_case, (50_000, 1000)), 3),
    ("`update`, bfloat16 logits 2048 x 50,257", VOCABULARY, 20),
    ("`update`, logits 8 x 19 x 512 x 512, `ignore_index`", SEGMENTATION, 30),
    ("same, 90% right, in runs", partial(SEGMENTATION, pattern="runs"), 30),
    ("`update`, logits of 128 x 128 for masks of 512 x 512, K=19", partial(segmentation.make_resize_case, 19), 30),
    ("same, K=150", partial(segmentation.make_resize_case, 150), 15),
    ("pixel matrix, uint8 maps 8 x 1024 x 1024, K=19", partial(jobs.make_label_map_case, (8, 1024, 1024), 19), 2),
    (
        "multilabel macro F1, probabilities 1e5 x 100, int64 truth",
        partial(jobs.make_multilabel_f1_case, 10**5, 100),
        70,
    ),
    ("`f1_score`, 1e6 strings in pandas", partial(jobs.make_string_f1_case, 10**6), 100),
    ("`roc_auc_score`, 1e3 float32", partial(jobs.make_roc_auc_case, 10**3), 2),
    ("same, 1e6", partial(jobs.make_roc_auc_case, 10**6), 6),
    ("same, 1e6, weighted", partial(jobs.make_weighted_roc_auc_case, 10**6), 2),
    ("`average_precision_score`, 1e3 float32", partial(jobs.make_average_precision_case, 10**3), 2),
    ("same, 1e6", partial(jobs.make_average_precision_case, 10**6), 4),
    ("one-vs-rest `roc_auc_score`, 50,000 x 100", partial(jobs.make_ovr_auc_case, 50_000, 100), 10),
    ("mean ROC AUC per user, 10,000 users x 100 rows", partial(grouped.make_user_auc_case, 10_000, 100), 5),
    ("binned `ScoreCounts.update`, 1e5, 200 bins", partial(jobs.make_binned_update_case, 10**5), 10),
    ("1000 bootstrap resamples of F1, 1e5 rows", partial(jobs.make_bootstrap_f1_case, 10**5), 50),
    ("NDCG at 10, 10,000 queries x 100 items", partial(ranking.make_ndcg_case, 10_000, 100), 3),
    ("same, 1,024 x 50,000", partial(ranking.make_ndcg_case, 1024, 50_000), 3),
    ("entity F1, 400,000 tokens as ids", partial(spans.make_entity_f1_case, 13_333), 200),
    ("same, as lists of tags", partial(spans.make_entity_f1_case, 13_333, input_format="lists"), 10),
    *objects.HEADLINE_CASES,
    (
        "`adjusted_rand_score`, 1e6 labels, K=100",
        partial(clusters.make_score_case, "adjusted_rand_score", 10**6, 100),
        4,
    ),
    (
        "`normalized_mutual_info_score`, the same, against scikit-learn",
        partial(AGAINST_SKLEARN, "normalized_mutual_info_score"),
        100,
    ),
    (
        "`adjusted_mutual_info_score`, the same, against scikit-learn",
        partial(AGAINST_SKLEARN, "adjusted_mutual_info_score"),
        100,
    ),
]
