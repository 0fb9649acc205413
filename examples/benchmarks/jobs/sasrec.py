"""RecTools' SASRec, trained for a given number of CPU seconds. `recommendation.py` runs this script in an
environment of its own, because RecTools needs pandas 2.

Its default width of 256 and context of 100 rows finish few epochs on a CPU. It gets the width of 64 that is
usual in the literature, and a context that covers 95% of the series, up to that default.
"""

import argparse
import json
from pathlib import Path
from time import process_time

import pandas as pd
from pytorch_lightning import Trainer, seed_everything
from pytorch_lightning.callbacks import LambdaCallback
from rectools.dataset import Dataset
from rectools.models import SASRecModel

_WIDTH = 64
_MAX_CONTEXT_ROWS = 100
_COVERED_FRACTION = 0.95


def make_dataset(rows: pd.DataFrame) -> Dataset:
    interactions = rows[["user", "item"]].set_axis(["user_id", "item_id"], axis=1)
    return Dataset.construct(interactions.assign(weight=1, datetime=pd.to_datetime(rows["step"], unit="s")))


def fit_sasrec(train: pd.DataFrame, seconds: float) -> SASRecModel:
    deadline = process_time() + seconds

    def stop_at_deadline(trainer: Trainer, *_: object) -> None:
        trainer.should_stop = process_time() > deadline

    trainer = Trainer(
        accelerator="cpu",
        max_epochs=-1,
        callbacks=[LambdaCallback(on_train_batch_end=stop_at_deadline)],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    seed_everything(0, verbose=False)
    context_rows = min(int(train.groupby("user").size().quantile(_COVERED_FRACTION)), _MAX_CONTEXT_ROWS)
    model = SASRecModel(n_factors=_WIDTH, session_max_len=context_rows, get_trainer_func=lambda: trainer)
    return model.fit(make_dataset(train))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "directory", type=Path, help="has train.parquet and history.parquet, and gets the results"
    )
    parser.add_argument("seconds", type=float)
    parser.add_argument("list_length", type=int)
    options = parser.parse_args()
    train, history = (pd.read_parquet(options.directory / f"{name}.parquet") for name in ("train", "history"))
    start_time = process_time()
    model = fit_sasrec(train, options.seconds)
    costs = {"fit s": process_time() - start_time}
    for exclude_seen in (True, False):
        start_time = process_time()
        ranking = model.recommend(
            history["user"].unique(), make_dataset(history), options.list_length, exclude_seen
        )
        costs["run s"] = process_time() - start_time
        ranking = ranking.rename(columns={"user_id": "user", "item_id": "item"})
        ranking.to_parquet(options.directory / f"ranking-{exclude_seen}.parquet")
    (options.directory / "costs.json").write_text(json.dumps(costs))


if __name__ == "__main__":
    main()
