"""Diffusion processes: flow matching and DDPM."""
