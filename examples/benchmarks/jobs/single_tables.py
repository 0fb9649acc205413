"""As many synthetic rows as training rows: 32,561 of adult, and nine tenths of shoppers.

Shape and trend are the errors of SDMetrics' quality report against the training rows, over all pairs of
columns. AUC is on the test rows, of XGBoost trained on the sample. Copies are rows equal to a training row,
and novelty is metrics.novelty_score, where 1 is best. TabularARGN trains for two minutes at most. For "real
rows" the test rows replace the sample, and the training rows give the AUC. TabDiff publishes 0.63, 1.49
and 0.912 on adult, and 1.28, 1.74 and 0.921 on shoppers, with a tuned XGBoost.
"""

from collections.abc import Iterator
from tempfile import TemporaryDirectory
from time import process_time
from types import SimpleNamespace
from unittest.mock import patch

import pandas as pd
from context import BenchmarkContext, Row, time_call
from sklearn.metrics import roc_auc_score

from tabdit import metrics

SETS = ["adult", "shoppers"]
ARGN_MINUTES = 2


def compute_quality_errors(train: pd.DataFrame, sample: pd.DataFrame) -> Row:
    from sdmetrics.reports import QualityReport

    numbers = train.select_dtypes("number")
    columns = {name: {"sdtype": "numerical" if name in numbers else "categorical"} for name in train}
    report = QualityReport()
    # By default it omits weakly related pairs, which the published figures count.
    report.real_correlation_threshold = report.real_association_threshold = 0
    report.generate({"t": train}, {"t": sample}, {"tables": {"t": {"columns": columns}}}, verbose=False)
    errors = 100 * (1 - report.get_properties().set_index("Property")["Score"])
    return {"shape %": errors["Column Shapes"], "trend %": errors["Column Pair Trends"]}


def compute_auc(train: pd.DataFrame, test: pd.DataFrame, target: str) -> float:
    from xgboost import XGBClassifier

    rows = pd.concat([train, test], ignore_index=True)
    labels = rows.pop(target) == test[target].value_counts().idxmin()
    features = pd.get_dummies(rows).to_numpy("float32")
    train_row_count = len(train)
    model = XGBClassifier(n_estimators=200, max_depth=5, learning_rate=0.06, n_jobs=1)
    return roc_auc_score(
        labels[train_row_count:],
        model.fit(features[:train_row_count], labels[:train_row_count]).predict_proba(
            features[train_row_count:]
        )[:, 1],
    )


def run_benchmark(context: BenchmarkContext, name: str) -> Iterator[Row]:
    train, test, target = context.read_table(name)

    def compute_copy_percentage(sample: pd.DataFrame) -> float:
        return 100 * len(sample.merge(train.drop_duplicates())) / len(sample)

    def score_sample(sample: pd.DataFrame) -> Row:
        return {
            **compute_quality_errors(train, sample),
            "AUC": compute_auc(sample, test, target),
            "copies %": compute_copy_percentage(sample),
            "novelty": metrics.novelty_score(train, sample, holdout=test, random_state=0),
        }

    def score_real_rows() -> Iterator[Row]:
        scores = {
            **compute_quality_errors(train, test),
            "AUC": compute_auc(train, test, target),
            "copies %": compute_copy_percentage(test),
        }
        yield {"system": "real rows", **scores}

    def run_argn() -> Iterator[Row]:
        from mostlyai.engine import TabularARGN

        # Its limit would otherwise run on the wall clock, and so shrink on a busy machine.
        cpu_clock = patch("mostlyai.engine._tabular.training.time", SimpleNamespace(time=process_time))
        with TemporaryDirectory() as workspace, cpu_clock:
            model = TabularARGN(max_training_time=ARGN_MINUTES, workspace_dir=workspace, random_state=0)
            fit_seconds = time_call(model.fit, train)[1]
            sample, seconds = time_call(model.sample, len(train))
        yield {
            "system": "TabularARGN",
            **score_sample(sample.astype(train.dtypes)),
            "fit s": fit_seconds,
            "run s": seconds,
        }

    yield from context.run_peer(f"real-rows-{name}", score_real_rows)
    yield from context.run_peer(f"argn-{name}", run_argn)
    syn, fit_seconds = context.fit_model(name, train)
    sample, seconds = time_call(syn.sample, len(train))
    yield {"system": "TabDiT", **score_sample(sample), "fit s": fit_seconds, "run s": seconds}
