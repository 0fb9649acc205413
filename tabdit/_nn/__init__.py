"""The neural networks and diffusion schedulers. This package does not import pandas."""
