"""Simulated tables with known ground truth, for examples and tests."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit

from tabdit._arguments import Seed, make_random_state
from tabdit._data.simulated_shop import simulate_shop
from tabdit._program.segments import Segments

__all__ = ["make_customers", "make_database", "make_readings", "make_transactions"]

_FIRST_OPENING = np.datetime64("2024-01-01")
_LAST_OPENING = np.datetime64("2024-08-31")
_LAST_DAY = np.datetime64("2024-12-31")
_DAYS_PER_MONTH = 30.4
_INACTIVE_FRACTION = 0.04  # of the clients, who have no transactions
_CLIENT_SEGMENTS = pd.DataFrame(
    {
        "probability": [0.25, 0.55, 0.20],
        "min_age": [18, 25, 65],
        "max_age": [27, 64, 90],
        "rent_probability": [0.9, 0.6, 0.3],
        "salary": [900, 2800, 1600],
        "payday": [1, 25, 3],
        "monthly_card_payments": [6.0, 4.5, 3.0],
    },
    index=["student", "employee", "retiree"],
)
_RENT_FRACTIONS = pd.Series({"Rome": 0.35, "Milan": 0.45, "Turin": 0.30, "Naples": 0.25})
_LANDLORDS = np.array(["Aurora Homes", "Casa Bella", "Domus", "Portico", "Tetto Rosso", "Villa Verde"])
_SHOPS = pd.DataFrame(
    {"probability": [0.40, 0.25, 0.15, 0.12, 0.08], "price": [45, 6, 60, 35, 120]},
    index=["grocer", "cafe", "fuel", "restaurant", "clothes"],
)
_PLANS = pd.DataFrame(
    {"probability": [0.5, 0.3, 0.2], "bill": [15, 30, 60], "age": [50, 32, 42]},
    index=["basic", "plus", "family"],
)


def make_transactions(
    n_clients: int = 600, *, random_state: Seed = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Simulate a bank: its clients, and their transactions until the end of 2024.

    Parameters
    ----------
    n_clients : int, default=600
        The number of clients. Each has about 50 transactions.
    random_state : int, RandomState, Generator or None, default=None
        The seed.

    Returns
    -------
    child : DataFrame
        ``client_id``, ``date``, ``kind``, ``payee``, ``amount`` and ``balance``, by client and date.
    parent : DataFrame
        ``client_id``, ``opened``, ``segment``, ``age``, ``city`` and ``rents``.

    Notes
    -----
    These facts hold for every seed.

    - Accounts are opened from January to August 2024, and every ``date`` is after ``opened``.
    - ``kind`` is ``"salary"``, ``"rent"`` or ``"card"``. Only salaries are positive, and only they
      have no ``payee``.
    - A client's salary is the same every month. It comes on the 1st for a ``"student"`` (about 900),
      the 25th for an ``"employee"`` (about 2,800) and the 3rd for a ``"retiree"`` (about 1,600).
    - Only clients with ``rents`` pay rent: every month the same amount, to the same payee, on the
      same day. It is 25% (Naples) to 45% (Milan) of the salary.
    - Card payments fall on random days, about 6, 4.5 and 3 a month for the three segments. Their
      size depends on the shop.
    - ``balance`` is the sum of the client's amounts so far, exact to the cent. It may be negative.
    - About 4% of the clients have no transaction. ``age`` is missing for about 8% and ``city``
      for about 5%, at random.

    Examples
    --------
    >>> child, parent = make_transactions(50, random_state=0)
    >>> list(child)
    ['client_id', 'date', 'kind', 'payee', 'amount', 'balance']
    >>> len(parent)
    50
    """
    _check_size("n_clients", n_clients)
    rng = make_random_state(random_state)
    clients = _draw_clients(n_clients, rng)
    active_clients = clients[rng.random(n_clients) >= _INACTIVE_FRACTION]
    renters = active_clients[active_clients["rents"]]
    salaries = active_clients.assign(
        kind="salary", payee=None, day=active_clients["payday"], cents=active_clients["salary"]
    )
    rents = renters.assign(kind="rent", day=renters["rent_day"], cents=-renters["rent"])
    frames = [_repeat_monthly(salaries), _repeat_monthly(rents), _draw_card_payments(active_clients, rng)]
    labels = ["client_id", "date", "kind", "payee", "cents"]
    child = pd.DataFrame({label: np.concatenate([frame[label] for frame in frames]) for label in labels})
    child = child.sort_values(["client_id", "date"], kind="stable", ignore_index=True)
    cents = child.pop("cents")
    child = child.assign(amount=cents / 100, balance=cents.groupby(child["client_id"]).cumsum() / 100)

    parent = clients[["client_id", "opened", "segment", "age", "city", "rents"]].assign(
        age=clients["age"].astype(float).mask(rng.random(n_clients) < 0.08),
        city=clients["city"].mask(rng.random(n_clients) < 0.05),
    )
    return child.astype({"date": "datetime64[ns]"}), parent.astype({"opened": "datetime64[ns]"})


def make_customers(n_customers: int = 5000, *, random_state: Seed = None) -> pd.DataFrame:
    """Simulate a single table with a rare class: a phone company's customers, and whether they left.

    Parameters
    ----------
    n_customers : int, default=5000
        The number of rows.
    random_state : int, RandomState, Generator or None, default=None
        The seed.

    Returns
    -------
    DataFrame
        ``plan``, ``age``, ``months``, ``bill``, ``complaints`` and ``left``.

    Notes
    -----
    - ``bill`` is about 15 on the ``"basic"`` plan, 30 on ``"plus"`` and 60 on ``"family"``.
    - About 10% have ``left``: mostly those with complaints, few ``months`` as a customer, or a bill
      that is high for their plan.
    - ``age`` is missing for about 5%, at random.

    Examples
    --------
    >>> make_customers(100, random_state=0).shape
    (100, 6)
    """
    _check_size("n_customers", n_customers)
    rng = make_random_state(random_state)
    plans = _PLANS.iloc[rng.choice(len(_PLANS), n_customers, p=_PLANS["probability"])]
    age = rng.normal(plans["age"], 10).clip(18, 90).round()
    months = np.ceil(rng.gamma(2, age / 3)).astype(np.int64)
    log_bill_ratio = rng.normal(0, 0.25, n_customers)
    complaints = rng.poisson(0.6, n_customers)
    churn_probabilities = expit(-2.2 + 1.3 * complaints + 4 * log_bill_ratio - months / 15)
    return pd.DataFrame(
        {
            "plan": plans.index,
            "age": np.where(rng.random(n_customers) < 0.05, np.nan, age),
            "months": months,
            "bill": (plans["bill"].to_numpy() * np.exp(log_bill_ratio)).round(2),
            "complaints": complaints,
            "left": rng.random(n_customers) < churn_probabilities,
        }
    )


def make_readings(n_days: int = 365, *, random_state: Seed = None) -> pd.DataFrame:
    """Simulate one long series: hourly readings of an office building, from 1 January 2023.

    Parameters
    ----------
    n_days : int, default=365
        The number of days, of 24 rows each.
    random_state : int, RandomState, Generator or None, default=None
        The seed.

    Returns
    -------
    DataFrame
        ``time``, ``temperature`` and ``load``.

    Notes
    -----
    - ``temperature`` averages 12. It is 9 higher in mid-July and 9 lower in mid-January, and 4 higher
      at 15:00 and 4 lower at 3:00. The weather adds about 2.5 either way, and lasts a day or so.
    - ``load`` is 20, plus 30 from 8:00 to 17:00 on Monday to Friday, plus 1.5 for each degree below 15,
      plus noise of about 2.

    Examples
    --------
    >>> make_readings(7, random_state=0).shape
    (168, 3)
    """
    _check_size("n_days", n_days)
    rng = make_random_state(random_state)
    time = pd.date_range("2023-01-01", periods=24 * n_days, freq="h", unit="s")
    annual_cycle = 9 * np.cos(2 * np.pi * (time.day_of_year - 197) / 365)
    daily_cycle = 4 * np.cos(np.pi * (time.hour - 15) / 12)
    weather = lfilter([1], [1, -0.97], rng.normal(0, 0.6, len(time)))  # an AR(1) process
    temperature = 12 + (annual_cycle + daily_cycle).to_numpy() + weather
    is_open = (time.day_of_week < 5) & (time.hour >= 8) & (time.hour <= 17)
    load = 20 + 30 * is_open + 1.5 * (15 - temperature).clip(0) + rng.normal(0, 2, len(time))
    return pd.DataFrame({"time": time, "temperature": temperature.round(1), "load": load.round(1)})


def make_database(
    n_customers: int = 500, *, random_state: Seed = None
) -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
    """Simulate the database of an online shop in 2024: seven tables and their keys.

    Parameters
    ----------
    n_customers : int, default=500
        The number of customers. Each has about 3 orders of 2 items.
    random_state : int, RandomState, Generator or None, default=None
        The seed.

    Returns
    -------
    tables : dict of DataFrame
        ``regions`` (6 rows) and ``products`` (24 rows) are reference tables. ``customers`` has the children
        ``orders``, ``tickets`` and, at most one each, ``cards``. ``items`` links orders and products.
    keys : dict
        ``primary_keys`` and ``foreign_keys``, so that ``fit(tables, **keys)`` works.

    Notes
    -----
    - ``customers.referrer_id`` is a nullable self-reference: about 30% were referred by an earlier customer.
    - A ``"business"`` customer orders about three times as often as a ``"private"`` one, and in larger
      quantities. Every order, ticket and card is dated after its customer ``joined``.
    - ``items`` has the composite primary key ``order_id``, ``product_id``. About 80% of a customer's
      items are of one ``category``.
    - An item's ``amount`` is ``quantity`` times its product's ``price``, and an order's ``total`` is the sum
      of its items' amounts. The prices depend on the seed.
    - ``tickets`` has no primary key. Each ticket has the ``date`` of one of its customer's orders.

    Examples
    --------
    >>> tables, keys = make_database(50, random_state=0)
    >>> list(tables)
    ['regions', 'products', 'customers', 'cards', 'orders', 'items', 'tickets']
    >>> keys["foreign_keys"][0]
    ('customers', 'region_id', 'regions')
    """
    _check_size("n_customers", n_customers)
    return simulate_shop(n_customers, make_random_state(random_state))


def _check_size(name: str, size: int) -> None:
    if not isinstance(size, Integral) or size < 1:
        raise ValueError(f"{name} must be an integer of at least 1, not {size!r}.")


def _draw_clients(count: int, rng: np.random.RandomState) -> pd.DataFrame:
    """Return the parent columns, and the latent parameters of the transactions. Amounts are in cents."""
    segments = _CLIENT_SEGMENTS.iloc[
        rng.choice(len(_CLIENT_SEGMENTS), count, p=_CLIENT_SEGMENTS["probability"])
    ]
    rent_fractions = _RENT_FRACTIONS.iloc[rng.randint(len(_RENT_FRACTIONS), size=count)]
    salary = segments["salary"].to_numpy() * rng.lognormal(0, 0.2, count)
    opening_day_count = (_LAST_OPENING - _FIRST_OPENING).astype(int) + 1
    return pd.DataFrame(
        {
            "client_id": np.arange(1, count + 1),
            "opened": _FIRST_OPENING + rng.randint(opening_day_count, size=count),
            "segment": segments.index,
            "age": rng.randint(segments["min_age"], segments["max_age"] + 1),
            "city": rent_fractions.index,
            "rents": rng.random(count) < segments["rent_probability"].to_numpy(),
            "salary": 100 * np.round(salary).astype(np.int64),
            "payday": segments["payday"].to_numpy(),
            "rent": 1000 * np.round(salary * rent_fractions.to_numpy() / 10).astype(np.int64),
            "rent_day": rng.randint(4, 11, size=count),
            "payee": rng.choice(_LANDLORDS, count),
            "monthly_card_payments": segments["monthly_card_payments"].to_numpy(),
        }
    )


def _repeat_monthly(payments: pd.DataFrame) -> pd.DataFrame:
    """Repeat each row on its `day` of every month since the account was opened."""
    months = pd.DataFrame({"month": pd.date_range(_FIRST_OPENING, _LAST_DAY, freq="MS")})
    rows = payments.merge(months, how="cross")
    rows["date"] = rows["month"] + pd.to_timedelta(rows["day"] - 1, unit="D")
    return rows[rows["date"] > rows["opened"]]


def _draw_card_payments(clients: pd.DataFrame, rng: np.random.RandomState) -> pd.DataFrame:
    clients = clients.assign(days_open=(_LAST_DAY - clients["opened"]).dt.days)
    payment_counts = rng.poisson(clients["monthly_card_payments"] * clients["days_open"] / _DAYS_PER_MONTH)
    rows = clients.iloc[Segments(payment_counts).indices].reset_index(drop=True)
    shops = _SHOPS.iloc[rng.choice(len(_SHOPS), len(rows), p=_SHOPS["probability"])]
    days_since_opening = np.ceil((1 - rng.random(len(rows))) * rows["days_open"])
    price_cents = 100 * shops["price"].to_numpy() * rng.lognormal(0, 0.5, len(rows))
    return rows.assign(
        date=rows["opened"] + pd.to_timedelta(days_since_opening, unit="D"),
        kind="card",
        payee=shops.index,
        cents=-np.ceil(price_cents).astype(np.int64),
    )
