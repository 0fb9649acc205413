"""Remove a drifting, jittery sensor error from a building's hourly load, and plot the uncertainty."""

import numpy as np
from scipy.signal import lfilter

from tabdit import Denoiser, datasets, plot

readings = datasets.make_readings(365, random_state=0)[["time", "load"]]
drift_steps, jitter = np.random.default_rng(0).normal(size=(2, len(readings)))
noise = readings["load"].std() * (0.2 * lfilter([1], [1, -0.98], drift_steps) + 0.3 * jitter)

# With pairs of recordings, pass noisy= in place of noise=.
denoiser = Denoiser(max_time=60, random_state=0).fit(readings[:-168], noise=noise[:-168])

clean = readings[-168:]
noisy = clean.assign(load=clean["load"] + noise[-168:])
denoised = denoiser.transform(noisy)
for name, table in {"noisy": noisy, "denoised": denoised}.items():
    print(f"Mean absolute error, {name}: {(table['load'] - clean['load']).abs().mean():.2f}")

draws = denoiser.sample(noisy, n_draws=30)
plot.denoising(noisy, draws, "load", clean=clean).figure.savefig("denoising.png")
