"""Sampling the zoo's runs, and keeping them in a folder so that they are sampled once."""

import warnings
import zlib

import numpy as np

import xarray_chains as xc
from benchmarks.zoo.applied_sick import APPLIED_SICK
from benchmarks.zoo.healthy import HEALTHY
from benchmarks.zoo.held_out_healthy import HELD_OUT_HEALTHY
from benchmarks.zoo.held_out_sick import HELD_OUT_SICK
from benchmarks.zoo.sick import SICK

TUNING, HELD_OUT = SICK | APPLIED_SICK | HEALTHY, HELD_OUT_SICK | HELD_OUT_HEALTHY
MODELS = TUNING | HELD_OUT


def run_of(folder, name, seed, fix=None):
    """A model's run. The seed also picks the size, and the cured run has the same data."""
    advice = "" if fix is None else f"-cured-{fix.discard}-{fix.draws_needed}"
    path = folder / f"{name}-{seed}{advice}.nc"
    if not path.exists():
        rng = np.random.default_rng([zlib.crc32(name.encode()), seed])
        with warnings.catch_warnings(action="ignore"):
            run = MODELS[name][-1](rng, seed, seed % 3, fix)
        run.to_netcdf(path.with_suffix(".part"), engine="netcdf4")
        path.with_suffix(".part").rename(path)
    return xc.open_draws(path)
