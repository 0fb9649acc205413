"""Fit series of 100,000 rows, sample them whole, and test for discontinuities at window boundaries.

    OMP_NUM_THREADS=1 python examples/benchmarks/seams.py

The readings are an AR(1) process with coefficient 0.95 and unit innovations. A discontinuity would show as
larger steps in the first new row of a window, and drift as a different spread late in the series.
"""

import argparse
import time

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from tabdit import Config, TabDiTSynthesizer

AR_COEFFICIENT = 0.95


def simulate_readings(series_count: int, length: int) -> pd.DataFrame:
    readings = lfilter(
        [1], [1, -AR_COEFFICIENT], np.random.default_rng(0).normal(size=(series_count, length))
    )
    return pd.DataFrame(
        {"sensor": np.repeat(range(series_count), length), "reading": readings.ravel().round(1)}
    )


def compute_statistics(child: pd.DataFrame) -> dict[str, float]:
    reading = child["reading"]
    series = child.groupby("sensor")["reading"]
    step = reading - AR_COEFFICIENT * series.shift()
    position = series.cumcount()
    # Each window of the DiT overlaps the previous one by a quarter.
    stride = Config.window * 3 // 4
    tenth = 10 * position // (position.max() + 1)
    return {
        "step": step.std(),
        "step at a window boundary": step[position % stride == Config.window % stride].std(),
        "step at the worst position in a window": step.groupby(position % stride).std().max(),
        "spread in the first tenth": reading[tenth == 0].std(),
        "spread in the last tenth": reading[tenth == 9].std(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--series", type=int, default=12)
    parser.add_argument("--length", type=int, default=100_000)
    parser.add_argument("--training-length", type=float, default=0.04)
    options = parser.parse_args()
    child = simulate_readings(options.series, options.length)
    start_time = time.process_time()
    syn = TabDiTSynthesizer(Config(training_length=options.training_length), random_state=0)
    syn.fit(child, key="sensor")
    print(f"Fit: {time.process_time() - start_time:.0f} CPU s", flush=True)
    for length in (options.length // 100, options.length // 10, None):
        start_time = time.process_time()
        sample = syn.sample(4, length=length)
        lengths = sample["sensor"].value_counts().tolist()
        print(f"Series of {lengths} rows: {time.process_time() - start_time:.1f} CPU s", flush=True)
    print(
        pd.DataFrame({"real": compute_statistics(child), "sample": compute_statistics(sample)})
        .round(2)
        .to_string()
    )


if __name__ == "__main__":
    main()
