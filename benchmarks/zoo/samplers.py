"""One call for each sampler, which returns what a user of it would diagnose."""

import logging

import numpy as np
import xarray as xr

DIMS = ("chain", "draw")


def nuts(model, seed, *, warmup=500, draws=1000, chains=4, starts=None, **kernel):
    """NumPyro's NUTS. `starts` has unconstrained values for each chain."""
    import jax
    from numpyro.infer import MCMC, NUTS

    mcmc = MCMC(
        NUTS(model, **kernel),
        num_warmup=warmup,
        num_samples=draws,
        num_chains=chains,
        chain_method="vectorized",
        progress_bar=False,
    )
    mcmc.run(jax.random.key(seed), init_params=starts, extra_fields=("energy", "num_steps"))
    posterior = {
        name: ((*DIMS, *(f"{name}_dim_{axis}" for axis in range(one.ndim - 2))), np.asarray(one))
        for name, one in mcmc.get_samples(group_by_chain=True).items()
    }
    extra = {k: np.asarray(v) for k, v in mcmc.get_extra_fields(group_by_chain=True).items()}
    extra["tree_depth"] = np.log2(extra.pop("num_steps")).astype(int) + 1
    statistics = xr.Dataset({name: (DIMS, one) for name, one in extra.items()})
    statistics.attrs["max_depth"] = kernel.get("max_tree_depth", 10)
    jax.clear_caches()
    return xr.DataTree.from_dict({"posterior": xr.Dataset(posterior), "sample_stats": statistics})


def pymc(build, seed, *, step=None, **options):
    """PyMC's own samplers. `build` fills the model, and `step` names a step method."""
    import pymc as pm

    logging.getLogger("pymc").setLevel(logging.CRITICAL)
    with pm.Model():
        build(pm)
        method = {"step": getattr(pm, step)()} if step else {"nuts_sampler": "pymc"}
        run = pm.sample(
            chains=4,
            cores=1,
            random_seed=seed,
            progressbar=False,
            compute_convergence_checks=False,
            **method,
            **options,
        )
    groups = {name: run[name].to_dataset() for name in ("posterior", "sample_stats")}
    return xr.DataTree.from_dict(groups)


def ensemble(log_density, starts, seed, *, steps, burn=0, names=None):
    """emcee, on a density that takes a row for each walker."""
    import emcee

    sampler = emcee.EnsembleSampler(*starts.shape, log_density, vectorize=True)
    sampler.random_state = np.random.RandomState(seed).get_state()
    sampler.run_mcmc(starts, burn + steps)
    values, dims = sampler.get_chain(discard=burn), ("step", "walker")
    if names is None:
        return xr.DataTree(xr.Dataset({"x": ((*dims, "i"), values)}))
    return xr.DataTree(xr.Dataset({n: (dims, values[..., k]) for k, n in enumerate(names)}))
