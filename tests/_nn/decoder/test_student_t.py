import numpy as np
import torch
from scipy import stats

from tabdit._nn.decoder.student_t import add_student_t_logits


def test_logits_are_the_log_density_up_to_a_constant():
    positions = torch.linspace(-3, 3, 7)
    # The exponent -2.5 * 0.8 is that of three degrees of freedom.
    logits = add_student_t_logits(
        torch.zeros(()), *torch.tensor([[[0.5]], [[2.0]]]), positions, torch.tensor([[0.8]])
    )

    expected = stats.t.logpdf(np.sqrt(3) * (0.5 + 2 * positions.numpy()), df=3) - stats.t.logpdf(0, df=3)
    np.testing.assert_allclose(logits[0], expected, rtol=1e-5)


def test_gradients_match_finite_differences():
    generator = torch.Generator().manual_seed(0)
    logits, offsets, slopes, tail_exponent = (
        torch.rand(3, width, generator=generator, dtype=torch.float64, requires_grad=True)
        for width in (5, 1, 1, 1)
    )
    positions = torch.linspace(-2, 2, 5, dtype=torch.float64)

    assert torch.autograd.gradcheck(add_student_t_logits, (logits, offsets, slopes, positions, tail_exponent))
