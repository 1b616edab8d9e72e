"""Write late_start.nc: a regression, sampled by Metropolis with no warm-up discarded."""

from pathlib import Path

import numpy as np

import xarray_chains as xc

rng = np.random.default_rng(4)
x = np.linspace(-1, 1, 50)
y = 2 + 0.5 * x + rng.normal(0, 0.3, x.size)


def log_density(intercept, slope, log_sigma):
    residuals = (y - intercept - slope * x) / np.exp(log_sigma)
    return -x.size * log_sigma - (residuals**2).sum() / 2


def metropolis(start, n_draws=2000, thin=3):
    here, draws = np.array(start, float), []
    for _ in range(n_draws * thin):
        there = here + rng.normal(0, [0.055, 0.09, 0.13])
        if np.log(rng.random()) < log_density(*there) - log_density(*here):
            here = there
        draws.append(here)
    return np.array(draws[::thin], np.float32)


starts = [(-5, 4, 1), (8, -4, 1), (-3, -5, 1), (7, 5, 1)]
run = xc.from_chains(*map(metropolis, starts), names=["intercept", "slope", "log_sigma"])
run.to_netcdf(Path(__file__).with_name("late_start.nc"), group="posterior")
