"""The networks of `Denoiser`."""
