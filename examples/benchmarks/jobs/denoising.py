"""The benchmark of DeepFilter and DeScoD-ECG: heartbeats of the QT Database plus recorded noise.

Beats are resampled to 360 Hz and zero-padded to 512 samples, and 14 records are the test set. The noise
spans 0.2 to 2 times a beat's range. Training pairs use the first half of one noise channel, and the test
the second half of the other; figures are means over both choices. SSD is a beat's sum of squared errors,
and MAD its largest error, in mV. The peer is a zero-phase Butterworth band-pass filter, whose cutoffs
minimize the SSD on training pairs. For baseline wander, DeScoD-ECG publishes 3.77, 0.329 and 0.926.
"""

import math
from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from context import BenchmarkContext, Row, time_call
from scipy import signal

from tabdit import Denoiser

SETS = ["qtdb"]
NOISE_KINDS = {"bw": "baseline wander", "em": "electrode motion", "ma": "muscle artifact"}
BEAT_LENGTH = 512
MAX_TIME = 1200
_LEFT_PADDING = 16
_RECORD_HERTZ = 250
_NOISE_HERTZ = 360
_HIGH_PASS_CUTOFFS = (0.67, 1, 2, 3, 5, 8)
_LOW_PASS_CUTOFFS = (15, 25, 40, 150)
_FILTER_SEARCH_BEATS = 500

Pair = tuple[np.ndarray, np.ndarray]  # clean and noisy (beats, samples), in mV


def resample_beat(millivolts: np.ndarray, length: int) -> np.ndarray:
    """Return a beat with `length` samples at the noise's rate, with the mean of its ends at 0, padded."""
    mirrored = np.pad(millivolts, len(millivolts), mode="symmetric")
    beat = signal.resample_poly(mirrored, _NOISE_HERTZ, _RECORD_HERTZ)[length - 1 : 2 * length - 1]
    padded = np.zeros(BEAT_LENGTH, np.float32)
    padded[_LEFT_PADDING : _LEFT_PADDING + length] = beat - beat[[0, -1]].mean()
    return padded


@cache
def read_beats(directory: Path, split: str) -> np.ndarray:
    records = pd.read_parquet(directory / "records.parquet", filters=[("split", "==", split)])
    samples = pd.read_parquet(directory / "signal.parquet", columns=["record", "adu"]).groupby("record")[
        "adu"
    ]
    boundaries = pd.read_parquet(directory / "beats.parquet").groupby("record")
    beats = []
    for record in records.itertuples():
        millivolts = (samples.get_group(record.record).to_numpy(float) - record.baseline) / record.gain
        for start, stop in boundaries.get_group(record.record)[["start", "stop"]].to_numpy().tolist():
            length = math.ceil((stop - start) * _NOISE_HERTZ / _RECORD_HERTZ)
            if _LEFT_PADDING + length <= BEAT_LENGTH:
                beats.append(resample_beat(millivolts[start:stop], length))
    return np.stack(beats)


def add_noise(clean: np.ndarray, recording: np.ndarray, seed: int) -> Pair:
    """Add consecutive excerpts of `recording` to the beats, from its start again when it ends."""
    excerpts = np.resize(recording[: -(len(recording) % BEAT_LENGTH) or None], clean.shape)
    percents = np.random.default_rng(seed).integers(20, 200, len(clean))
    gains = percents / 100 * np.ptp(clean, axis=1) / np.ptp(excerpts, axis=1)
    return clean, clean + gains[:, None].astype(np.float32) * excerpts


def make_pairs(directory: Path, kind: str, channel: int) -> tuple[Pair, Pair]:
    """Return the training and the test pairs."""
    noise = pd.read_parquet(directory / "noise.parquet")
    middle = len(noise) // 2
    train_noise = noise[f"{kind}{channel}"].to_numpy(np.float32)[:middle]
    test_noise = noise[f"{kind}{3 - channel}"].to_numpy(np.float32)[middle:]
    train = add_noise(read_beats(directory, "train"), train_noise, seed=0)
    return train, add_noise(read_beats(directory, "test"), test_noise, seed=1234)


def score_beats(clean: np.ndarray, denoised: np.ndarray) -> Row:
    errors = denoised.astype(float) - clean
    norms = np.linalg.norm(clean, axis=1) * np.linalg.norm(denoised, axis=1)
    return {
        "SSD": np.square(errors).sum(1).mean(),
        "MAD": np.abs(errors).max(1).mean(),
        "cosine": (np.vecdot(clean, denoised) / norms).mean(),
    }


def fit_band_pass(clean: np.ndarray, noisy: np.ndarray) -> np.ndarray:
    """Return the second-order sections of the best filter."""
    beats = np.linspace(0, len(clean) - 1, _FILTER_SEARCH_BEATS).astype(int)
    filters = [
        signal.butter(2, cutoffs, "bandpass", fs=_NOISE_HERTZ, output="sos")
        for cutoffs in product(_HIGH_PASS_CUTOFFS, _LOW_PASS_CUTOFFS)
    ]
    return min(
        filters, key=lambda sos: score_beats(clean[beats], signal.sosfiltfilt(sos, noisy[beats]))["SSD"]
    )


def to_table(beats: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(
        {"beat": np.arange(len(beats), dtype=np.int32).repeat(BEAT_LENGTH), "mv": beats.ravel()}
    )


def compare_systems(denoiser: Denoiser, train: Pair, test: Pair) -> Iterator[Row]:
    clean, noisy = test
    sos, fit_seconds = time_call(fit_band_pass, *train)
    filtered, seconds = time_call(signal.sosfiltfilt, sos, noisy)
    yield {
        "system": "band-pass filter",
        **score_beats(clean, filtered),
        "fit s": fit_seconds,
        "run s": seconds,
    }

    train_clean, train_noisy = map(to_table, train)
    _, fit_seconds = time_call(denoiser.fit, train_clean, key="beat", time=None, noisy=train_noisy)
    denoised, seconds = time_call(denoiser.transform, to_table(noisy))
    scores = score_beats(clean, denoised["mv"].to_numpy().reshape(clean.shape))
    yield {"system": "Denoiser", **scores, "fit s": fit_seconds, "run s": seconds}


def run_benchmark(context: BenchmarkContext, name: str) -> Iterator[Row]:
    denoiser = Denoiser(max_time=context.max_time or MAX_TIME, random_state=0)
    for kind, description in NOISE_KINDS.items():
        rows = [
            row
            for channel in (1, 2)
            for row in compare_systems(denoiser, *make_pairs(context.data / name, kind, channel))
        ]
        means = pd.DataFrame(rows).groupby("system", sort=False, as_index=False).mean()
        yield from ({"noise": description, **row} for row in means.to_dict("records"))
