"""How an identifier's values relate to the key and to the time."""

import numpy as np
import pandas as pd
from msgspec import Struct

from tabdit._data.column_profile import to_texts
from tabdit._program.cells import is_finite


class KeyTemplate(Struct, frozen=True, forbid_unknown_fields=True):
    """Values that consist of the entity's key and a counter, such as "ORD-1042-003" for key 1042."""

    prefix: str
    key_width: int  # the key is padded with zeros to this many characters
    separator: str
    counter_width: int
    first_counter: int

    def format_values(self, keys: pd.Series, counters: np.ndarray) -> list[str]:
        """Return one text for each of the (rows,) `keys` and `counters`, which start at 0 in each series."""
        return [
            f"{self.prefix}{key.zfill(self.key_width)}{self.separator}{counter:0{self.counter_width}}"
            for key, counter in zip(to_texts(keys), (counters + self.first_counter).tolist(), strict=True)
        ]


class TimeOrder(Struct, frozen=True, forbid_unknown_fields=True):
    """Serial numbers that increase with the time across all entities, whichever batch a row is in."""

    column: int  # the time column's index
    origin: int  # the first cell of the first time bucket
    bucket_width: int  # in cells
    bucket_count: int
    bucket_capacity: int  # the order holds in samples of up to this many rows, and uniqueness in any

    def reorder_serials(self, serials: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Map (rows,) serial numbers to distinct ones, ordered by the times in (rows, columns) `cells`."""
        times = cells[:, self.column]
        offsets = np.where(is_finite(times), times, self.origin) - self.origin
        buckets = (offsets // self.bucket_width).clip(0, self.bucket_count - 1)
        cycles, remainders = np.divmod(serials, self.bucket_capacity)
        return (cycles * self.bucket_count + buckets) * self.bucket_capacity + remainders
