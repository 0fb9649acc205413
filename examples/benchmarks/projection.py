"""Project the training and sampling time of a table too large to try, from the rates of a small one.

    OMP_NUM_THREADS=1 python examples/benchmarks/projection.py --rows 96_000_000 --entities 110_000

A step costs the same however many rows there are to choose from. So the script times a fraction of the steps
that the large table would get, on simulated transactions.
"""

import argparse
import math
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np

from tabdit import Config, TabDiTSynthesizer, datasets
from tabdit._training import auto_config, pipeline, stages, trainer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=96_000_000)
    parser.add_argument("--entities", type=int, default=110_000)
    parser.add_argument("--share", type=float, default=0.02, help="of the steps, to time")
    options = parser.parse_args()
    planned_steps = {}
    seconds = Counter()
    timed_step_counts = Counter()
    run_step = trainer.Trainer.run_step

    def compute_large_schedule(
        spec: Any, _: np.ndarray, config: Config, *, is_parent: bool
    ) -> auto_config.TrainingSchedule:
        lengths = np.full(options.entities, 1 if is_parent else options.rows // options.entities)
        return auto_config.compute_schedule(spec, lengths, config, is_parent=is_parent)

    def run_timed_step(run: trainer.Trainer) -> None:
        start_time = time.process_time()
        run_step(run)
        seconds[id(run.stage)] += time.process_time() - start_time
        timed_step_counts[id(run.stage)] += 1

    def make_shortened_stages(*arguments: Any) -> Iterator[trainer.Stage]:
        for stage in stages.make_stages(*arguments):
            planned_steps[id(stage)] = stage.name, stage.step_count
            stage.step_count = math.ceil(options.share * stage.step_count)
            yield stage

    child, parent = datasets.make_transactions(2000, random_state=0)
    syn = TabDiTSynthesizer(Config(), random_state=0)
    with (
        mock.patch.object(pipeline, "compute_schedule", compute_large_schedule),
        mock.patch.object(pipeline, "make_stages", make_shortened_stages),
        mock.patch.object(trainer.Trainer, "run_step", run_timed_step),
    ):
        syn.fit(child, parent, key="client_id")
    start_time = time.process_time()
    rows_per_second = len(syn.sample(parent[:500])) / (time.process_time() - start_time)

    total_seconds = 0.0
    for stage, (name, count) in planned_steps.items():
        total_seconds += count * seconds[stage] / timed_step_counts[stage]
        print(f"{name}: {count:,.0f} steps of {1000 * seconds[stage] / timed_step_counts[stage]:.0f} ms")
    print(f"Training: {total_seconds / 60:.0f} minutes")
    print(
        f"Sampling: {rows_per_second:,.0f} rows a second, {options.rows / rows_per_second / 60:.0f} minutes"
    )


if __name__ == "__main__":
    main()
