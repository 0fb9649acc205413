import pytest

from tabdit import Config, datasets


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="the device of the shared model: cpu, cuda or mps")


@pytest.fixture(scope="session")
def tiny_preset():
    """A small model with few training steps, for properties that hold by construction."""
    return Config(
        width=16, memory=16, head_width=16, dit_width=16, dit_layers=1, batch_rows=256, training_length=0.01
    )


@pytest.fixture(scope="session")
def bank_tables():
    return datasets.make_transactions(80, random_state=0)


@pytest.fixture(scope="session")
def fitted_synthesizer(bank_tables, tiny_preset, request):
    from tabdit import TabDiTSynthesizer

    synthesizer = TabDiTSynthesizer(tiny_preset, device=request.config.getoption("--device"), random_state=0)
    return synthesizer.fit(*bank_tables, key="client_id")
