"""Write a trace draw by draw, as a sampler would, and diagnose it without loading it."""

import argparse
import tempfile
from pathlib import Path

import netCDF4
import numpy as np

import xarray_chains as xc

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("gigabytes", type=float, help="the size of the trace, which is deleted again")

# Each site has 4 x 1,000 draws of 8 bytes.
sizes = {"chain": 4, "draw": 1000, "site": int(parser.parse_args().gigabytes * 1e9 / 32_000)}
rng = np.random.default_rng(0)

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "trace.nc"
    with netCDF4.Dataset(path, "w") as file:
        for dim, size in sizes.items():
            file.createDimension(dim, size)
        effect = file.createVariable("effect", "f8", tuple(sizes), chunksizes=(1, 1, sizes["site"]))
        for chain, draw in np.ndindex(sizes["chain"], sizes["draw"]):
            values = rng.normal(size=sizes["site"])
            values[7] += 3 * (chain == 2)  # The one fault to find.
            effect[chain, draw] = values

    print(xc.open_draws(path).chains.convergence())
