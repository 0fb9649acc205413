"""Sales of the last 48 days, all past the training range, with Open, Promo and holidays as future covariates.

TabDiT and LightGBM train on 300 random stores, and 100 of them are scored. The loss is the weighted quantile
loss over the deciles, of 50 draws for TabDiT; coverage is of the 80% interval, on open days. Peers are set to
0 on closed days. LightGBM learns each decile directly, from 48-day forecasts all through the history.
Chronos-2 is not trained, and sees each store's whole history. "right dates" is for one draw with horizon=48.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd
import quantiles
from context import BenchmarkContext, Row, time_call

SETS = ["rossmann_full"]
TRAIN_STORE_COUNT = 300
TEST_STORE_COUNT = 100
HORIZON = 48
DRAW_COUNT = 50
COVARIATES = ["Open", "Promo", "StateHoliday", "SchoolHoliday"]
_YEAR_DAYS = 364


class Stores:
    """Each column as (stores, days), missing where a store has no row."""

    def __init__(self, child: pd.DataFrame, parent: pd.DataFrame) -> None:
        self.parent = parent
        self.dates = pd.date_range(child["Date"].min(), child["Date"].max())
        self.origin = len(self.dates) - HORIZON
        self.index = pd.MultiIndex.from_product([parent["Store"], self.dates], names=["Store", "Date"])
        coded = child.assign(StateHoliday=pd.factorize(child["StateHoliday"], sort=True)[0])
        self.rows = (
            coded.set_index(["Store", "Date"]).reindex(self.index)[["Sales", *COVARIATES]].astype(float)
        )
        self.wide = {name: self.rows[name].to_numpy().reshape(len(parent), -1) for name in self.rows}

    def get_future(self, name: str) -> np.ndarray:
        return self.wide[name][:TEST_STORE_COUNT, self.origin :].ravel()

    def score_deciles(self, deciles: np.ndarray) -> Row:
        truth = self.get_future("Sales")
        is_open = self.get_future("Open") == 1
        return {
            "loss": quantiles.compute_quantile_loss(truth, deciles) / truth.mean(),
            "coverage %": quantiles.compute_coverage(truth[is_open], deciles[is_open]),
        }

    def score_peer(self, deciles: np.ndarray) -> Row:
        return self.score_deciles(deciles * self.get_future("Open")[:, None])

    def compute_features(self, origin: int) -> pd.DataFrame:
        """Return the features known at `origin` for each forecast day, with sales relative to "level"."""
        days = np.arange(origin, origin + HORIZON)
        promo = self.wide["Promo"]
        sales = np.ma.masked_invalid(np.where(self.wide["Open"] == 1, self.wide["Sales"], np.nan))[:, :origin]

        def compute_mean(values: np.ma.MaskedArray, span: int, lag: int = 0) -> np.ndarray:
            return values[:, max(origin - lag - span, 0) : origin - lag].mean(1).filled(np.nan)[:, None]

        level = compute_mean(sales, 84)
        weekdays = self.dates.day_of_week.to_numpy()
        columns = {"level": level, "step": days - origin}
        columns |= {name: self.wide[name][:, days] for name in COVARIATES}
        calendar = ("day_of_week", "day", "day_of_year", "days_in_month")
        columns |= {name: getattr(self.dates[days], name).to_numpy() for name in calendar}
        for name, shift in product(["Open", "StateHoliday"], [-1, 1]):
            columns[f"{name}{shift}"] = self.wide[name][:, np.minimum(days + shift, days[-1])]
        columns |= {f"mean{span}": compute_mean(sales, span) / level for span in (14, 28, _YEAR_DAYS)}
        for span in (42, 84, _YEAR_DAYS):
            matching_means = np.full((len(level), HORIZON), np.nan)
            for weekday, promo_value in product(range(7), (0, 1)):
                is_matching = (weekdays == weekday) & (promo == promo_value)
                matching_mean = compute_mean(np.ma.masked_where(~is_matching[:, :origin], sales), span)
                matching_means = np.where(is_matching[:, days], matching_mean, matching_means)
            columns[f"alike{span}"] = matching_means / level
        if origin > _YEAR_DAYS + 28:
            before = compute_mean(sales, 84, _YEAR_DAYS)
            columns["last_year"] = sales[:, days - _YEAR_DAYS].filled(np.nan) / before
            columns["last_year_promo"] = promo[:, days - _YEAR_DAYS]
            columns["last_year_week"] = np.hstack(
                [compute_mean(sales, 14, origin - day + _YEAR_DAYS - 7) for day in days]
            )
            columns["last_year_week"] /= before
        for name in ("StoreType", "Assortment", "CompetitionDistance"):
            columns[name] = pd.factorize(self.parent[name], sort=True)[0][:, None]
        shape = (len(level), HORIZON)
        return pd.DataFrame(
            {name: np.broadcast_to(values, shape).ravel() for name, values in columns.items()}
        )


def run_seasonal_naive(stores: Stores) -> Iterator[Row]:
    last_week = stores.wide["Sales"][:TEST_STORE_COUNT, stores.origin - 7 + np.arange(HORIZON) % 7]
    yield {"system": "seasonal naive", **stores.score_peer(last_week.reshape(-1, 1))}


def run_lightgbm(stores: Stores) -> Iterator[Row]:
    def fit_models() -> tuple[list, pd.Index]:
        origins = range(stores.origin - HORIZON, 84, -HORIZON)
        features = pd.concat(map(stores.compute_features, origins), ignore_index=True)
        sales = np.concatenate([stores.wide["Sales"][:, day : day + HORIZON].ravel() for day in origins])
        is_usable = (features["Open"] == 1) & features["level"].notna()
        features = features[is_usable]
        sales = sales[is_usable]
        level = features["level"]
        sizes = {"n_estimators": 200, "num_leaves": 63, "subsample": 0.5, "subsample_freq": 1}
        return quantiles.fit_lightgbm(
            features, sales / level, level / level.mean(), **sizes
        ), features.columns

    (models, names), fit_seconds = time_call(fit_models)
    features = stores.compute_features(stores.origin)[names][: TEST_STORE_COUNT * HORIZON]
    ratios, seconds = time_call(quantiles.predict_deciles, models, features)
    scores = stores.score_peer(ratios * features[["level"]].to_numpy())
    yield {"system": "LightGBM", **scores, "fit s": fit_seconds, "run s": seconds}


def run_chronos(stores: Stores) -> Iterator[Row]:
    from chronos import Chronos2Pipeline

    rows = stores.rows[: TEST_STORE_COUNT * len(stores.dates)].reset_index()
    is_future = rows["Date"] >= stores.dates[stores.origin]
    pipeline = Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")
    predictions, seconds = time_call(
        pipeline.predict_df,
        rows[~is_future],
        rows[is_future].drop(columns="Sales"),
        id_column="Store",
        timestamp_column="Date",
        target="Sales",
        prediction_length=HORIZON,
        batch_size=50,
    )
    predictions = rows.loc[is_future, ["Store", "Date"]].merge(predictions)
    deciles = predictions[[str(level) for level in quantiles.LEVELS]].to_numpy()
    yield {"system": "Chronos-2", **stores.score_peer(deciles), "run s": seconds}


def run_benchmark(context: BenchmarkContext, name: str) -> Iterator[Row]:
    data = context.read_series(name)
    child, parent = data.select_entities(data.all_entities.parent[:TRAIN_STORE_COUNT])
    stores = Stores(child, parent)
    for peer in (run_seasonal_naive, run_lightgbm, run_chronos):
        yield from context.run_peer(peer.__name__, lambda peer=peer: peer(stores))

    first_day = stores.dates[stores.origin]
    syn, fit_seconds = context.fit_model(
        name, child[child["Date"] < first_day], parent, key="Store", time="Date"
    )
    child, parent = data.select_entities(parent[:TEST_STORE_COUNT])
    history = child[child["Date"] < first_day]
    held_out = child[child["Date"] >= first_day]
    future = held_out[["Store", "Date", "DayOfWeek", *COVARIATES]]
    sample, seconds = time_call(syn.forecast, history, parent, future=future, n_draws=DRAW_COUNT)
    draws = sample.pivot(index=["Store", "Date"], columns="draw", values="Sales")
    draws = draws.reindex(pd.MultiIndex.from_product([parent["Store"], stores.dates[stores.origin :]]))
    horizon_forecast = syn.forecast(history, parent, horizon=HORIZON)[
        ["Store", "Date", "DayOfWeek"]
    ].drop_duplicates()
    yield {
        "system": "TabDiT",
        **stores.score_deciles(quantiles.compute_deciles(draws.to_numpy(float))),
        "right dates %": 100 * len(horizon_forecast.merge(held_out)) / len(held_out),
        "fit s": fit_seconds,
        "run s": seconds,
    }
