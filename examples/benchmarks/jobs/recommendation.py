"""Hit rate and NDCG of the ten likeliest next items, in percent, leave-one-out over all items.

Each user's last row is the test. Models train without the last two rows, and predict from all but the last.
"seen out" removes the items of a user's history from the ranking, and "seen in" leaves them in.
The Markov chain counts the successors of the last item, and breaks ties by popularity.
SASRec is RecTools', trained for as long as our fit took. It runs only with --rectools-python.
"""

import json
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from context import BenchmarkContext, Row, time_call
from scipy import sparse

SETS = ["ml1m", "beauty"]
LIST_LENGTH = 10
USERS_PER_BATCH = 500

# Returns the user, item and rank of each recommendation, with or without the seen items.
Recommender = Callable[[bool], pd.DataFrame]


def split_last_rows(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return the training rows, the history and the test rows."""
    remaining_counts = rows.groupby("user").cumcount(ascending=False)
    return rows[remaining_counts >= 2], rows[remaining_counts >= 1], rows[remaining_counts == 0]


def score_recommender(system: str, recommend: Recommender, test: pd.DataFrame) -> Row:
    row: Row = {"system": system}
    for protocol, exclude_seen in [("seen out", True), ("seen in", False)]:
        ranking, row["run s"] = time_call(recommend, exclude_seen)
        hit_ranks = ranking.merge(test, on=["user", "item"])["rank"]
        row[f"HR, {protocol}"] = 100 * len(hit_ranks) / len(test)
        row[f"NDCG, {protocol}"] = 100 * (1 / np.log2(hit_ranks + 1)).sum() / len(test)
    return row


def recommend_by_counts(
    train: pd.DataFrame, history: pd.DataFrame, exclude_seen: bool, *, uses_transitions: bool
) -> pd.DataFrame:
    item_count = max(train["item"].max(), history["item"].max()) + 1
    popularity = np.bincount(train["item"], minlength=item_count) / len(train)
    pairs = train.assign(previous=train.groupby("user")["item"].shift()).dropna()
    indices = (pairs["previous"].astype(int), pairs["item"])
    transitions = sparse.csr_array((np.ones(len(pairs)), indices), shape=(item_count, item_count))
    seen = sparse.csr_array((np.ones(len(history)), (history["user"], history["item"])))
    last_items = history.groupby("user")["item"].last()
    rankings = []
    for start in range(0, len(last_items), USERS_PER_BATCH):
        batch = last_items.iloc[start : start + USERS_PER_BATCH]
        scores = np.tile(popularity, (len(batch), 1))
        if uses_transitions:
            scores += transitions[batch.to_numpy()].toarray()
        if exclude_seen:
            scores[seen[batch.index.to_numpy()].nonzero()] = -1
        items = torch.from_numpy(scores).topk(LIST_LENGTH).indices.numpy()
        ranks = np.tile(np.arange(1, LIST_LENGTH + 1), len(batch))
        users = batch.index.repeat(LIST_LENGTH)
        rankings.append(pd.DataFrame({"user": users, "item": items.ravel(), "rank": ranks}))
    return pd.concat(rankings)


def score_sasrec(
    python: Path, train: pd.DataFrame, history: pd.DataFrame, test: pd.DataFrame, seconds: float
) -> Iterator[Row]:
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        train.to_parquet(directory / "train.parquet")
        history.to_parquet(directory / "history.parquet")
        command = [python, Path(__file__).with_name("sasrec.py"), directory, seconds, LIST_LENGTH]
        subprocess.run(list(map(str, command)), check=True)

        def read_ranking(exclude_seen: bool) -> pd.DataFrame:
            return pd.read_parquet(directory / f"ranking-{exclude_seen}.parquet")

        yield score_recommender("SASRec", read_ranking, test) | json.loads(
            (directory / "costs.json").read_text()
        )


def run_benchmark(context: BenchmarkContext, name: str) -> Iterator[Row]:
    train, history, test = split_last_rows(context.read_series(name).all_entities.child)

    def score_peers() -> Iterator[Row]:
        for system, uses_transitions in [("popularity", False), ("Markov chain", True)]:
            recommend = partial(recommend_by_counts, train, history, uses_transitions=uses_transitions)
            yield score_recommender(system, recommend, test)

    yield from context.run_peer(f"counts-{name}", score_peers)
    syn, fit_seconds = context.fit_model(f"{name}-leave-one-out", train, key="user", time="step")

    def predict_items(exclude_seen: bool) -> pd.DataFrame:
        return syn.predict_next(history, column="item", k=LIST_LENGTH, exclude_seen=exclude_seen)

    yield {**score_recommender("predict_next", predict_items, test), "fit s": fit_seconds}

    if context.rectools_python is not None:
        score_peer = partial(score_sasrec, context.rectools_python, train, history, test, fit_seconds)
        yield from context.run_peer(f"sasrec-{name}", score_peer)
