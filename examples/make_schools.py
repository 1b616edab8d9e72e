"""Write the two runs of the walk-through. The data are Rubin's (1981). Needs PyMC."""

from pathlib import Path

import pymc as pm
import xarray as xr

effect = [28, 8, -3, 7, -1, 1, 18, 12]
error = [15, 10, 16, 11, 9, 11, 10, 18]

for form, target_accept in (("centred", 0.8), ("noncentred", 0.95)):
    with pm.Model(coords={"school": list("ABCDEFGH")}):
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        if form == "centred":
            theta = pm.Normal("theta", mu, tau, dims="school")
        else:
            theta = pm.Deterministic(
                "theta", mu + tau * pm.Normal("z", dims="school"), dims="school"
            )
        pm.Normal("effect", theta, error, observed=effect)
        run = pm.sample(chains=4, random_seed=8, target_accept=target_accept, nuts_sampler="pymc")
    # Only what the report reads, in 32 bits, to keep the files small.
    statistics = run["sample_stats"].to_dataset()[["diverging", "energy", "reached_max_treedepth"]]
    groups = {"posterior": run["posterior"].to_dataset().astype("f4"), "sample_stats": statistics}
    xr.DataTree.from_dict(groups).to_netcdf(Path(__file__).with_name(f"schools_{form}.nc"))
