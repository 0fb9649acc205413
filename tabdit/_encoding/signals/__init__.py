"""Convert tables of signals to the arrays of `Denoiser`, and back."""
