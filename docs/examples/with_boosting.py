"""Stop XGBoost, LightGBM and CatBoost early on the macro F1 of a validation set."""

import catboost
import lightgbm
import numpy as np
import xgboost
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import xpmetrics as xpm

x_train, x_valid, y_train, y_valid = train_test_split(*load_digits(return_X_y=True), random_state=0)


def count_scores(y_true, sample_weight=None, **scores):
    return xpm.ClassCounts(10).update(y_true, sample_weight=sample_weight, **scores)


def f1_macro(y_true, proba, sample_weight=None):  # XGBoost logs the function's name.
    return count_scores(y_true, sample_weight, proba=proba).compute("f1_macro", zero_division=0)


def evaluate_lightgbm(y_true, proba, sample_weight):
    return "f1_macro", f1_macro(y_true, proba, sample_weight), True  # Higher is better.


class MacroF1:
    """A CatBoost metric, which receives one row of logits per class."""

    def is_max_optimal(self):
        return True

    def evaluate(self, approxes, target, weight):
        counts = count_scores(target, weight, logits=np.stack(approxes, axis=1))
        return counts.compute("f1_macro", zero_division=0), 1

    def get_final_error(self, error, weight):
        return error


# Without maximize=True, XGBoost minimizes a custom metric.
early_stopping = xgboost.callback.EarlyStopping(rounds=3, metric_name="f1_macro", maximize=True, save_best=True)
xgboost_model = xgboost.XGBClassifier(eval_metric=f1_macro, callbacks=[early_stopping], n_jobs=1)
xgboost_model.fit(x_train, y_train, eval_set=[(x_valid, y_valid)], verbose=False)

# Without metric="None", LightGBM also stops on its log loss.
lightgbm_model = lightgbm.LGBMClassifier(metric="None", early_stopping_round=3, n_jobs=1, verbose=-1)
lightgbm_model.fit(x_train, y_train, eval_X=x_valid, eval_y=y_valid, eval_metric=evaluate_lightgbm)

catboost_model = catboost.CatBoostClassifier(
    learning_rate=0.5, loss_function="MultiClass", eval_metric=MacroF1(), allow_writing_files=False, thread_count=1
)
catboost_model.fit(x_train, y_train, eval_set=(x_valid, y_valid), early_stopping_rounds=3, verbose=False)

for model, best_score in [
    (xgboost_model, xgboost_model.best_score),
    (lightgbm_model, lightgbm_model.best_score_["valid_0"]["f1_macro"]),
    (catboost_model, catboost_model.best_score_["validation"]["MacroF1"]),
]:
    scalars = count_scores(y_valid, proba=model.predict_proba(x_valid)).scalars(["f1_macro", "accuracy"])
    assert abs(scalars["f1_macro"] - best_score) < 1e-6  # The model is that of the best iteration.
    print(type(model).__name__, scalars)
