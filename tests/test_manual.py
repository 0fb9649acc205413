"""Run the code on the manual's pages as it is written, on a small bank and with short fits."""

import doctest
from dataclasses import replace
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from matplotlib import pyplot

from tabdit import Config, Denoiser, RelationalSynthesizer, TabDiTSynthesizer, datasets

ROOT = Path(__file__).parent.parent
# The pages of one group share their variables, as in a reader's notebook.
PAGE_GROUPS = [
    ["README.md"],
    ["docs/quickstart.md", "docs/data.md", "docs/constraints.md", "docs/evaluation.md", "docs/usage.md"],
    ["docs/imputation-and-forecasting.md"],
    ["docs/ranking-and-anomalies.md"],
    ["docs/single-tables.md"],
    ["docs/denoising.md"],
    ["docs/databases.md"],
    ["docs/differential-privacy.md"],
    ["docs/scale.md"],
    ["docs/checkpoints.md"],
]


@pytest.fixture(autouse=True)
def shorten_fits(tiny_preset, monkeypatch, tmp_path):
    """Replace the automatic preset by a tiny one. A page's own `Config` runs, for a few steps."""
    fit = TabDiTSynthesizer.fit
    fit_denoiser = Denoiser.fit
    fit_database = RelationalSynthesizer.fit
    tables = datasets.make_transactions(70, random_state=0)

    def fit_briefly(self, *arguments, **options):
        preset = tiny_preset
        if isinstance(self.preset, Config):
            preset = replace(self.preset, vae_steps=3, dit_steps=3)
        return fit(self.set_params(preset=preset, max_time=None), *arguments, **options)

    def fit_one_step(self, *arguments, **options):
        return fit_denoiser(self.set_params(max_steps=1), *arguments, **options)

    def fit_database_briefly(self, *arguments, **options):
        return fit_database(self.set_params(preset=tiny_preset, max_time=None), *arguments, **options)

    monkeypatch.setattr(RelationalSynthesizer, "fit", fit_database_briefly)
    monkeypatch.setattr(TabDiTSynthesizer, "fit", fit_briefly)
    monkeypatch.setattr(Denoiser, "fit", fit_one_step)
    monkeypatch.setattr(datasets, "make_transactions", lambda **_: tables)
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


def run_page(page, variables):
    tokens = MarkdownIt().parse((ROOT / page).read_text(encoding="utf-8"))
    blocks = [token for token in tokens if token.info in ("python", "pycon")]
    assert blocks, f"{page} has no code"
    for block in blocks:
        line_number = block.map[0] + 1
        if block.info == "python":
            # The blank lines make a traceback show the page's line number.
            exec(compile("\n" * line_number + block.content, ROOT / page, "exec"), variables)
        else:
            session = doctest.DocTestParser().get_doctest(block.content, variables, page, page, line_number)
            assert not doctest.DocTestRunner().run(session).failed


@pytest.mark.slow
@pytest.mark.parametrize("pages", PAGE_GROUPS, ids=lambda pages: Path(pages[0]).stem)
def test_page_code_runs_and_prints_documented_output(pages):
    variables = {}
    for page in pages:
        run_page(page, variables)


@pytest.mark.slow
def test_paper_page_fits_and_samples_paper_architecture():
    variables = {}
    run_page("docs/paper.md", variables)

    syn = variables["syn"]
    parents = variables["parent"][:2]
    assert syn.preset == replace(variables["narrow"], vae_steps=3, dit_steps=3)
    assert (syn.preset.dit, syn.preset.diffusion, syn.preset.decoder) == ("original", "ddpm", "transformer")
    assert syn.sample(parents, length=3)["client_id"].tolist() == parents["client_id"].repeat(3).tolist()
