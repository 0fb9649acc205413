"""The autoregressive baseline: the decoder without latents or diffusion."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from tabdit._config import Config
from tabdit._estimators.synthesizer import TabDiTSynthesizer


class AutoregressiveSynthesizer(TabDiTSynthesizer):
    """`TabDiTSynthesizer`'s decoder with no latent and no diffusion: a baseline, and the fastest to sample.

    It samples each cell conditionally on the parent row and the preceding cells. The baseline of the
    TabDiT paper has the same role, but is a hierarchical transformer. Primary and foreign keys,
    constraints, conditional sampling, imputation of missing values and PII work as in `TabDiTSynthesizer`.

    Parameters
    ----------
    preset : "auto" or Config, default="auto"
        The decoder's size and training length. A Config's settings for the latent and the DiT are ignored.
    max_time, min_entities, column_types, rules, device, checkpoint_dir, n_jobs, verbose, random_state
        As for `TabDiTSynthesizer`, whose methods and attributes it has too.
    epsilon, delta
        As for `TabDiTSynthesizer`. With `epsilon`, both estimators fit the same model.
    warm_start : bool, default=False
        Whether `fit` continues the fitted model, as for `TabDiTSynthesizer`.

    Examples
    --------
    >>> from tabdit import AutoregressiveSynthesizer, datasets
    >>> child, parent = datasets.make_transactions(50, random_state=0)
    >>> syn = AutoregressiveSynthesizer(max_time=0).fit(child, parent, key="client_id")
    >>> list(syn.sample(10).columns) == list(child.columns)
    True
    """

    def __init__(
        self,
        preset: Literal["auto"] | Config = "auto",
        *,
        max_time: float | None = None,
        min_entities: int = 5,
        epsilon: float | None = None,
        delta: float = 1e-6,
        column_types: Mapping[Any, str] | None = None,
        rules: Literal["auto"] | Sequence[str] | None = "auto",
        device: str = "auto",
        checkpoint_dir: str | os.PathLike[str] | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: Literal["auto"] | bool = "auto",
        random_state: Any = None,
    ) -> None:
        super().__init__(
            preset,
            max_time=max_time,
            min_entities=min_entities,
            epsilon=epsilon,
            delta=delta,
            column_types=column_types,
            rules=rules,
            device=device,
            checkpoint_dir=checkpoint_dir,
            warm_start=warm_start,
            n_jobs=n_jobs,
            verbose=verbose,
            random_state=random_state,
        )

    def _adjust_config(self, config: Config) -> Config:
        if config.decoder != "recurrent":
            raise ValueError(
                "preset has the paper's decoder, which cannot work without a latent. "
                "Pass 'auto' or a Config with decoder='recurrent', or use TabDiTSynthesizer."
            )
        return replace(config, handover=0, diffusion="flow")
