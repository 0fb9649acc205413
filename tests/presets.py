"""The default, baseline and paper models, at a size that trains in about a second."""

from dataclasses import replace

from tabdit import AutoregressiveSynthesizer, Config, TabDiTSynthesizer

MODEL_NAMES = ["default", "baseline", "paper"]
TINY_PAPER = replace(
    Config.paper(),
    width=8,
    vae_layers=1,
    vae_heads=1,
    latent_size=8,
    dit_width=16,
    dit_layers=1,
    dit_heads=2,
    batch_rows=64,
    dit_batch=4,
    vae_steps=2,
    dit_steps=2,
    sampling_steps=4,
    window=16,
)


def make_preset_estimator(name, tiny_preset):
    if name == "baseline":
        return AutoregressiveSynthesizer(tiny_preset, random_state=0)
    return TabDiTSynthesizer(TINY_PAPER if name == "paper" else tiny_preset, random_state=0)
