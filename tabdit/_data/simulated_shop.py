"""Simulate the tables of `datasets.make_database`, whose docstring states their properties."""

from typing import Any

import numpy as np
import pandas as pd

from tabdit._program.segments import Segments

_FIRST_DAY = np.datetime64("2024-01-01", "ns")
_DAY = np.timedelta64(1, "D")
_YEAR_DAY_COUNT = 366
_JOINING_DAY_COUNT = 240
_REGIONS = {
    "region_id": [1, 2, 3, 4, 5, 6],
    "name": ["North", "East", "South", "West", "Center", "Islands"],
    "is_urban": [True, False, False, True, True, False],
}
_REGION_PROBABILITIES = [0.25, 0.10, 0.15, 0.20, 0.22, 0.08]
_CATEGORY_PRICES = {"books": 15, "garden": 30, "kitchen": 45, "audio": 120}
_PRODUCTS_PER_CATEGORY = 6


def _draw_products(rng: np.random.RandomState) -> pd.DataFrame:
    prices = pd.Series(_CATEGORY_PRICES).repeat(_PRODUCTS_PER_CATEGORY)
    return pd.DataFrame(
        {
            "product_id": 101 + np.arange(len(prices)),
            "category": prices.index,
            "price": np.ceil(2 * prices.to_numpy() * rng.lognormal(0, 0.3, len(prices))) / 2,
        }
    )


def _draw_customers(count: int, regions: pd.DataFrame, rng: np.random.RandomState) -> pd.DataFrame:
    customer_regions = regions.iloc[rng.choice(len(regions), count, p=_REGION_PROBABILITIES)]
    is_business = rng.random(count) < np.where(customer_regions["is_urban"], 0.35, 0.1)
    earlier_counts = np.arange(count)
    referrer_ids = pd.Series(1 + np.floor(rng.random(count) * earlier_counts)).astype("Int64")
    return pd.DataFrame(
        {
            "customer_id": 1 + earlier_counts,
            "region_id": customer_regions["region_id"].to_numpy(),
            "referrer_id": referrer_ids.where((rng.random(count) < 0.3) & (earlier_counts > 0)),
            "joined": _FIRST_DAY + np.sort(rng.randint(_JOINING_DAY_COUNT, size=count)) * _DAY,
            "segment": np.where(is_business, "business", "private"),
            "age": rng.normal(np.where(is_business, 48, 36), 10).clip(18, 85).astype(np.int64),
        }
    )


def _draw_later_dates(customers: pd.DataFrame, rng: np.random.RandomState) -> np.ndarray:
    """Return a (rows,) date after each customer joined, within the year."""
    joining_days = (customers["joined"].to_numpy() - _FIRST_DAY) // _DAY
    day_counts = _YEAR_DAY_COUNT - 1 - joining_days
    return _FIRST_DAY + (joining_days + 1 + (rng.random(len(customers)) * day_counts).astype(int)) * _DAY


def _draw_cards(customers: pd.DataFrame, rng: np.random.RandomState) -> pd.DataFrame:
    card_customers = customers[rng.random(len(customers)) < 0.4]
    is_gold = rng.random(len(card_customers)) < np.where(card_customers["segment"] == "business", 0.7, 0.15)
    return pd.DataFrame(
        {
            "customer_id": card_customers["customer_id"].to_numpy(),
            "issued": _draw_later_dates(card_customers, rng),
            "tier": np.where(is_gold, "gold", "silver"),
        }
    )


def _draw_orders(customers: pd.DataFrame, rng: np.random.RandomState) -> pd.DataFrame:
    """Return the orders, with the latent columns `is_business` and `category_index` of their customers."""
    buyers = customers.assign(
        is_business=customers["segment"] == "business",
        category_index=rng.randint(len(_CATEGORY_PRICES), size=len(customers)),
    )
    rows = buyers.iloc[Segments(rng.poisson(np.where(buyers["is_business"], 6, 2))).indices]
    is_online = rng.random(len(rows)) < np.where(rows["age"] < 45, 0.85, 0.4)
    rows = rows.assign(date=_draw_later_dates(rows, rng), channel=np.where(is_online, "web", "phone"))
    rows = rows.sort_values(["date", "customer_id"], ignore_index=True)
    return rows.assign(order_id=1001 + np.arange(len(rows)))


def _draw_items(orders: pd.DataFrame, products: pd.DataFrame, rng: np.random.RandomState) -> pd.DataFrame:
    rows = orders.iloc[Segments(1 + rng.poisson(1.2, len(orders))).indices]
    other_categories = rng.randint(len(_CATEGORY_PRICES), size=len(rows))
    categories = np.where(rng.random(len(rows)) < 0.75, rows["category_index"], other_categories)
    offsets = rng.randint(_PRODUCTS_PER_CATEGORY, size=len(rows))
    item_products = products.iloc[categories * _PRODUCTS_PER_CATEGORY + offsets]
    quantities = 1 + rng.poisson(np.where(rows["is_business"], 2.5, 0.3))
    items = pd.DataFrame(
        {
            "order_id": rows["order_id"].to_numpy(),
            "product_id": item_products["product_id"].to_numpy(),
            "quantity": quantities,
            "amount": quantities * item_products["price"].to_numpy(),
        }
    )
    return items.drop_duplicates(["order_id", "product_id"], ignore_index=True)


def _draw_tickets(orders: pd.DataFrame, rng: np.random.RandomState) -> pd.DataFrame:
    rows = orders[rng.random(len(orders)) < 0.25]
    is_payment = rng.random(len(rows)) < np.where(rows["channel"] == "web", 0.7, 0.2)
    tickets = rows[["customer_id", "date"]].assign(
        topic=np.where(is_payment, "payment", "delivery"),
        minutes=np.ceil(rng.gamma(3, np.where(is_payment, 2, 5))).astype(np.int64),
    )
    return tickets.reset_index(drop=True)


def simulate_shop(
    customer_count: int, rng: np.random.RandomState
) -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
    regions = pd.DataFrame(_REGIONS)
    products = _draw_products(rng)
    customers = _draw_customers(customer_count, regions, rng)
    orders = _draw_orders(customers, rng)
    items = _draw_items(orders, products, rng)
    orders["total"] = items.groupby("order_id")["amount"].sum().to_numpy()
    tables = {
        "regions": regions,
        "products": products,
        "customers": customers,
        "cards": _draw_cards(customers, rng),
        "orders": orders[["order_id", "customer_id", "date", "channel", "total"]],
        "items": items,
        "tickets": _draw_tickets(orders, rng),
    }
    primary_keys = {
        "regions": "region_id",
        "products": "product_id",
        "customers": "customer_id",
        "cards": "customer_id",
        "orders": "order_id",
        "items": ["order_id", "product_id"],
    }
    foreign_keys = [
        ("customers", "region_id", "regions"),
        ("customers", "referrer_id", "customers"),
        ("cards", "customer_id", "customers"),
        ("orders", "customer_id", "customers"),
        ("items", "order_id", "orders"),
        ("items", "product_id", "products"),
        ("tickets", "customer_id", "customers"),
    ]
    return tables, {"primary_keys": primary_keys, "foreign_keys": foreign_keys}
