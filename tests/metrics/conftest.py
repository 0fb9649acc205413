from typing import NamedTuple

import pandas as pd
import pytest

from tabdit.datasets import make_transactions


class Bank(NamedTuple):
    child: pd.DataFrame
    parent: pd.DataFrame


def make_bank(seed):
    """Return clients of the same distribution, with keys that no other seed has."""
    tables = make_transactions(120, random_state=seed)
    return Bank(*(table.assign(client_id=table["client_id"] + 1000 * seed) for table in tables))


@pytest.fixture(scope="session")
def real():
    return make_bank(0)


@pytest.fixture(scope="session")
def other():
    return make_bank(1)


@pytest.fixture(scope="session")
def holdout():
    return make_bank(2)
