import pytest
import torch
from torch import nn

from tabdit._nn.decoder.recurrent import run_lstm
from tabdit._nn.random import SeededInitialization


@pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device")
@pytest.mark.parametrize("input_dtype", [torch.float32, torch.bfloat16])
def test_lstm_runs_in_float32_under_cuda_autocast(input_dtype):
    with SeededInitialization(0):
        lstm = nn.LSTM(8, 8, batch_first=True)
    lstm.cuda()
    inputs = torch.linspace(-1, 1, 2 * 5 * 8).view(2, 5, 8).to("cuda", input_dtype)
    expected, _ = lstm(inputs.float())

    with torch.autocast("cuda", torch.bfloat16):
        outputs, _ = run_lstm(lstm, inputs)

    assert outputs.dtype == torch.float32
    torch.testing.assert_close(outputs, expected)
