"""New values for keys that are times, durations or fractions."""

import numpy as np
import pandas as pd
from msgspec import Struct

from tabdit._codecs.duration import DURATION_TYPES, DurationCodec, fit_duration_codec
from tabdit._codecs.id_generators import choose_sequence_start
from tabdit._codecs.numeric import NumericCodec, fit_numeric_codec
from tabdit._codecs.time import TIME_TYPES, TimeCodec, fit_time_codec
from tabdit._data.column_profile import ColumnProfile
from tabdit._program.cells import is_finite


class GridIds(Struct, frozen=True, tag="grid_ids", forbid_unknown_fields=True):
    """Consecutive cells of `codec` from `start`, which wrap around at the end of its range."""

    codec: TimeCodec | DurationCodec | NumericCodec
    start: int

    def generate_ids(self, serials: np.ndarray, seed: int) -> pd.Series:
        low, high = self.codec.metadata.representable_range or (0, np.iinfo(np.int64).max)
        cells = self.start + serials
        cells = np.where(cells > high, low + cells - high - 1, cells).clip(max=high)
        return self.codec.decode(cells, np.random.default_rng(seed))


def fit_grid_ids(profile: ColumnProfile) -> GridIds:
    codec: TimeCodec | DurationCodec | NumericCodec
    if profile.inferred_type in TIME_TYPES:
        codec = fit_time_codec(profile, has_finite_sentinels=True)
    elif profile.inferred_type in DURATION_TYPES:
        codec = fit_duration_codec(profile)
    else:
        codec = fit_numeric_codec(profile)
    cells = codec.encode_factorized(np.arange(len(profile.distinct_values)), profile.distinct_values)
    cells = cells[is_finite(cells)] if is_finite(cells).any() else np.zeros(1, np.int64)
    return GridIds(codec, choose_sequence_start(int(cells.min()), int(cells.max())))
