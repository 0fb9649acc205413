"""The log-likelihood of held-out entities' rows, after a warm start and after a fit from scratch.

The earlier model has the training rows up to the median time. The warm start continues it on all training
rows. The mean is in nats per row, and greater is better; "later" counts only rows after the median time.
"""

from collections.abc import Iterator

from context import BenchmarkContext, Row, time_call

from tabdit import TabDiTSynthesizer

SETS = ["sepsis", "berka"]


def run_benchmark(context: BenchmarkContext, name: str) -> Iterator[Row]:
    data = context.read_series(name)
    child, parent = data.get_train_entities()
    test, test_parent = data.get_test_entities()
    cutoff = child[data.time].median()
    roles = {"key": data.key, "time": data.time}

    def score_model(system: str, syn: TabDiTSynthesizer, seconds: float) -> Row:
        scores = syn.score_samples(test, test_parent)
        later_scores = scores[test[data.time] > cutoff]
        return {"system": system, "mean": scores.mean(), "later": later_scores.mean(), "fit s": seconds}

    earlier_child = child[child[data.time] <= cutoff]
    earlier_parent = parent[parent[data.key].isin(earlier_child[data.key])]
    syn, seconds = context.fit_model(f"{name}-earlier", earlier_child, earlier_parent, **roles)
    yield score_model("earlier model", syn, seconds)
    yield score_model("warm start", *time_call(syn.set_params(warm_start=True).fit, child, parent, **roles))
    yield score_model("from scratch", *context.fit_series_model(name))
