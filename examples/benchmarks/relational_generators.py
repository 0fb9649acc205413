"""Fit one generator to a database, and save its sample with the seconds that it took.

    OMP_NUM_THREADS=1 python examples/benchmarks/relational_generators.py tabdit data/berka_db samples

Each peer needs an environment of its own, with Python 3.13 or older: `pip install "mostlyai[local]"` or
`pip install sdv pyarrow`. MOSTLY AI's tables share the time limit by their sizes. SDV's HMA has no time
limit, and refuses large schemas.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import pandas as pd

Tables = dict[str, pd.DataFrame]
Sampler = Callable[[], Tables]


def read_tables(directory: Path) -> Tables:
    return {path.stem: pd.read_parquet(path) for path in sorted(directory.glob("*.parquet"))}


def read_keys(directory: Path) -> dict[str, Any]:
    metadata = json.loads((directory / "meta.json").read_text())
    foreign_keys = [(key["table"], key["column"], key["parent"]) for key in metadata["foreign_keys"]]
    return {"primary_keys": metadata["primary_keys"], "foreign_keys": foreign_keys}


def fit_tabdit(tables: Tables, keys: dict[str, Any], seconds: float, workspace: str) -> Sampler:
    from tabdit import RelationalSynthesizer

    return RelationalSynthesizer(max_time=seconds, random_state=0).fit(tables, **keys).sample


def fit_mostly_ai(tables: Tables, keys: dict[str, Any], seconds: float, workspace: str) -> Sampler:
    from mostlyai.sdk import MostlyAI

    weights = pd.Series({name: table.size**0.5 for name, table in tables.items()})
    configurations = []
    for name, table in tables.items():
        # A table has one context: here its largest parent.
        references = [(column, parent) for child, column, parent in keys["foreign_keys"] if child == name]
        references.sort(key=lambda reference: -len(tables[reference[1]]))
        configurations.append(
            {
                "name": name,
                "data": table,
                "primary_key": keys["primary_keys"].get(name),
                "foreign_keys": [
                    {"column": column, "referenced_table": parent, "is_context": index == 0}
                    for index, (column, parent) in enumerate(references)
                ],
                "tabular_model_configuration": {
                    "max_training_time": seconds / 60 * weights[name] / weights.sum(),
                    "enable_model_report": False,
                },
            }
        )
    client = MostlyAI(local=True, local_dir=workspace, quiet=True)
    generator = client.train(config={"tables": configurations}, progress_bar=False)
    return lambda: client.generate(generator, progress_bar=False).data(return_type="dict")


def fit_hma(tables: Tables, keys: dict[str, Any], seconds: float, workspace: str) -> Sampler:
    from sdv.metadata import Metadata
    from sdv.multi_table import HMASynthesizer

    metadata = Metadata.detect_from_dataframes(tables, infer_keys=None)
    for name, column, *_ in (*keys["primary_keys"].items(), *keys["foreign_keys"]):
        metadata.update_column(column, name, sdtype="id")
    for name, column in keys["primary_keys"].items():
        metadata.set_primary_key(column, name)
    for name, column, parent in keys["foreign_keys"]:
        metadata.add_relationship(parent, name, keys["primary_keys"][parent], column)
    synthesizer = HMASynthesizer(metadata, verbose=False)
    synthesizer.fit(tables)
    child_names = {child for child, _, _ in keys["foreign_keys"]}
    root_name = next(name for name in tables if name not in child_names)
    return lambda: synthesizer.sample(len(tables[root_name]), main_table_name=root_name)


GENERATORS = {"tabdit": fit_tabdit, "mostlyai": fit_mostly_ai, "hma": fit_hma}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("generator", choices=GENERATORS)
    parser.add_argument("database", type=Path)
    parser.add_argument("samples", type=Path, help="the sample goes to SAMPLES/DATABASE/GENERATOR")
    parser.add_argument("--seconds", type=float, default=600, help="the time limit of the fit")
    options = parser.parse_args()
    tables = read_tables(options.database)
    with TemporaryDirectory() as workspace:
        start_time = perf_counter()
        sample = GENERATORS[options.generator](
            tables, read_keys(options.database), options.seconds, workspace
        )
        fitted_time = perf_counter()
        synthetic = sample()
        seconds = {"Fit, s": fitted_time - start_time, "Sample, s": perf_counter() - fitted_time}
    output_directory = options.samples / options.database.name / options.generator
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, table in synthetic.items():
        table.to_parquet(output_directory / f"{name}.parquet")
    (output_directory / "seconds.json").write_text(json.dumps(seconds))


if __name__ == "__main__":
    main()
