"""The training of `Denoiser`."""
