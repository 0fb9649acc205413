"""Mean absolute error on masked cells of 200 held-out stays, each column z-scored over the whole set.

A fraction of the observed cells is masked, or a block: all columns for six hours. TabDiT gives its median,
with the outcome masked. SAITS (two layers of 128) trains for our fit's CPU time, rounded up to two minutes,
and keeps its best epoch. CSDI publishes 0.217, 0.301 and 0.481.
"""

import copy
import math
from collections.abc import Callable, Iterator
from time import process_time

import numpy as np
import pandas as pd
from context import BenchmarkContext, Row, SeriesDataset, time_call

SETS = ["icu"]
STAY_COUNT = 200
BLOCK_HOURS = 6
_VALIDATION_STAYS = 160

Imputer = Callable[[pd.DataFrame], pd.DataFrame]


class MaskedStays:
    def __init__(self, data: SeriesDataset) -> None:
        self.data = data
        all_entities = data.all_entities.child
        self.columns = all_entities.columns.drop([data.key, data.time])
        self.mean = all_entities[self.columns].mean()
        self.scale = all_entities[self.columns].std()
        self.hours = np.arange(all_entities[data.time].max() + 1)
        self.child, self.parent = data.get_test_entities(STAY_COUNT)

    def score_imputer(self, impute: Imputer) -> Row:
        rng = np.random.default_rng(0)
        truth = self.child[self.columns]
        masks = {f"{fraction:.0%}": rng.random(truth.shape) < fraction for fraction in (0.1, 0.5, 0.9)}
        starts = rng.integers(len(self.hours) - BLOCK_HOURS + 1, size=len(self.parent))
        block_offsets = self.child[self.data.time] - starts[pd.factorize(self.child[self.data.key])[0]]
        masks["blocks"] = np.broadcast_to(
            block_offsets.between(0, BLOCK_HOURS - 1).to_numpy()[:, None], truth.shape
        )
        row = {"run s": 0.0}
        for name, mask in masks.items():
            imputed, seconds = time_call(impute, self.child.assign(**truth.mask(mask)))
            errors = ((imputed[self.columns] - truth) / self.scale).to_numpy()[
                mask & truth.notna().to_numpy()
            ]
            row[name] = np.abs(errors).mean()
            row["run s"] += seconds
        return row

    def to_grid(self, child: pd.DataFrame) -> np.ndarray:
        """Return z-scores of shape (stays, hours, columns)."""
        stays, keys = pd.factorize(child[self.data.key])
        grid = np.full((len(keys), len(self.hours), len(self.columns)), np.nan, np.float32)
        grid[stays, child[self.data.time]] = (child[self.columns] - self.mean) / self.scale
        return grid

    def wrap_grid_imputer(self, impute: Callable[[np.ndarray], np.ndarray]) -> Imputer:
        def impute_rows(child: pd.DataFrame) -> pd.DataFrame:
            scores = impute(self.to_grid(child))[pd.factorize(child[self.data.key])[0], child[self.data.time]]
            return pd.DataFrame(scores, columns=self.columns) * self.scale + self.mean

        return impute_rows


def interpolate_grid(grid: np.ndarray) -> np.ndarray:
    """Interpolate linearly. A column without any value in a stay gets the mean."""
    return np.stack([pd.DataFrame(stay).interpolate(limit_direction="both").fillna(0) for stay in grid])


def fit_saits(grid: np.ndarray, seconds: float) -> Callable[[np.ndarray], np.ndarray]:
    import torch
    from pypots.imputation import SAITS
    from pypots.utils.logging import logger_creator

    logger_creator.set_level("error")
    torch.manual_seed(0)
    sizes = {"n_layers": 2, "d_model": 128, "n_heads": 4, "d_k": 32, "d_v": 32, "d_ffn": 128}
    model = SAITS(*grid.shape[1:], **sizes, epochs=1, device="cpu", verbose=False)
    truth, train = np.split(grid, [_VALIDATION_STAYS])
    masked = np.where(np.random.default_rng(0).random(truth.shape) < 0.1, np.nan, truth)
    deadline = process_time() + seconds
    best_error = math.inf
    while process_time() < deadline:
        model.fit({"X": train})
        if (error := np.nanmean(np.abs(model.impute({"X": masked}) - truth))) < best_error:
            best_error = error
            best_weights = copy.deepcopy(model.model.state_dict())
    model.model.load_state_dict(best_weights)
    return lambda incomplete: model.impute({"X": incomplete})


def run_benchmark(context: BenchmarkContext, name: str) -> Iterator[Row]:
    data = context.read_series(name)
    stays = MaskedStays(data)
    yield from context.run_peer(
        "interpolation",
        lambda: [
            {
                "system": "linear interpolation",
                **stays.score_imputer(stays.wrap_grid_imputer(interpolate_grid)),
            }
        ],
    )
    syn, fit_seconds = context.fit_series_model(name)
    time_limit = 120 * math.ceil(fit_seconds / 120) if context.max_time is None else math.ceil(fit_seconds)

    def run_saits() -> Iterator[Row]:
        impute, seconds = time_call(fit_saits, stays.to_grid(data.get_train_entities().child), time_limit)
        yield {"system": "SAITS", **stays.score_imputer(stays.wrap_grid_imputer(impute)), "fit s": seconds}

    yield from context.run_peer(f"saits-{time_limit}s", run_saits)
    parent = data.mask_target(stays.parent)
    scores = stays.score_imputer(lambda child: syn.impute(child, parent, method="median"))
    yield {"system": "TabDiT", **scores, "fit s": fit_seconds}
