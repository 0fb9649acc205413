"""Fit one differentially private peer, and store its sample where `differential_privacy.py` finds it.

    OMP_NUM_THREADS=1 python examples/benchmarks/private_peers.py aim data/adult 1 --cache cache

"aim" is for single tables. It needs smartnoise-synth, in an environment of its own, because that pins older
versions of OpenDP and Opacus. "argn" is the private mode of MOSTLY AI's TabularARGN, for series;
jobs/requirements.txt installs it. AIM takes over an hour on adult.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import pandas as pd
from common import DELTA, Split, get_peak_gigabytes, get_private_fit_directory, split_single_table

# The part of epsilon with which AIM estimates the bounds of numeric columns.
_AIM_PREPROCESSING_FRACTION = 0.1
_ARGN_MAX_MINUTES = 10


def run_aim(directory: Path, epsilon: float) -> tuple[pd.DataFrame, float]:
    """Return a sample of the training table's size, and the seconds of the fit."""
    from snsynth import Synthesizer

    train, _ = split_single_table(directory)
    numeric_labels = list(train.select_dtypes("number"))
    categorical_labels = [label for label in train if label not in numeric_labels]
    model = Synthesizer.create("aim", epsilon=epsilon, delta=DELTA)
    start_time = process_time()
    model.fit(
        train.astype(dict.fromkeys(categorical_labels, object)),
        categorical_columns=categorical_labels,
        continuous_columns=numeric_labels,
        preprocessor_eps=_AIM_PREPROCESSING_FRACTION * epsilon,
        nullable=bool(train.isna().any(axis=None)),
    )
    fit_seconds = process_time() - start_time
    return model.sample(len(train)), fit_seconds


def run_argn(directory: Path, epsilon: float) -> tuple[pd.DataFrame, float]:
    """Return a sample for the test parents, and the seconds of the fit."""
    from generators import ArgnGenerator
    from mostlyai.engine.domain import DifferentialPrivacyConfig

    data = Split.read(directory, 0)
    has_dates = data.time and pd.api.types.is_datetime64_any_dtype(data.train[data.time])
    with TemporaryDirectory() as workspace:
        generator = ArgnGenerator("argn-gaps" if has_dates else "argn", Path(workspace))
        start_time = process_time()
        privacy = DifferentialPrivacyConfig(max_epsilon=epsilon, delta=DELTA)
        generator.fit(data, 60 * _ARGN_MAX_MINUTES, differential_privacy=privacy)
        fit_seconds = process_time() - start_time
        return generator.sample(data.test_parent), fit_seconds


PEERS = {"aim": run_aim, "argn": run_argn}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", choices=PEERS)
    parser.add_argument("directory", type=Path)
    parser.add_argument("epsilon", type=float)
    parser.add_argument("--cache", type=Path, required=True)
    options = parser.parse_args()
    sample, fit_seconds = PEERS[options.name](options.directory, options.epsilon)
    fit_directory = get_private_fit_directory(options.cache, options.directory, options.epsilon, options.name)
    fit_directory.mkdir(parents=True, exist_ok=True)
    sample.to_parquet(fit_directory / "sample.parquet")
    (fit_directory / "fit.json").write_text(
        json.dumps({"Fit, s": fit_seconds, "Peak, GB": get_peak_gigabytes()})
    )


if __name__ == "__main__":
    main()
