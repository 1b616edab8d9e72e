"""Held-out sick models, written without sight of the rules.

A model takes the same arguments as those in `sick`. The labels are model-labelled.
"""

import jax.numpy as jnp
import numpy as np
import xarray as xr
from numpyro import distributions as dist
from numpyro import factor, sample
from scipy.special import expit, log_ndtr, ndtri_exp

from benchmarks.zoo.applied_sick import cauchy, relabelled
from benchmarks.zoo.samplers import DIMS, ensemble, nuts, pymc
from benchmarks.zoo.sick import after_discarding, careful, effects, longer, turned

HELD_OUT_SICK = {}


def sick(kind, *culprits):
    def register(model):
        HELD_OUT_SICK[model.__name__] = (kind, culprits, model)
        return model

    return register


def misfit(y, mean, error):
    """A normal log likelihood for each walker."""
    return -(((y - mean) / error) ** 2).sum(axis=1) / 2


def within(p, low, high):
    return ((p > low) & (p < high)).all(axis=1)


# Funnels


@sick("funnel", "sd_plate")
def plates_within_laboratories(rng, seed, size, fix):
    plates = (2, 10, 250)[size]
    y = rng.normal(rng.normal(3, 1, (6, 1, 1)), 0.5, (6, plates, 3))

    def model():
        lab = sample("lab", dist.Normal(3, 2).expand([6]))
        sd = sample("sd_plate", dist.Exponential(2))
        plate = effects("plate", 0, sd, 6 * plates, fix is not None).reshape(6, plates, 1)
        noise = sample("sd_well", dist.Exponential())
        sample("y", dist.Normal(lab[:, None, None] + plate, noise), obs=y)

    return nuts(model, seed, **careful(fix))


@sick("funnel", "sd_skill")
def evenly_matched_chess_players(rng, seed, size, fix):
    players = (8, 20, 50)[size]
    white = rng.integers(0, players, 4 * players)
    black = (white + rng.integers(1, players, len(white))) % players
    skill = rng.normal(0, 0.1, players)
    won = rng.binomial(1, expit(0.2 + skill[white] - skill[black]))

    def build(pm):
        sd = pm.HalfNormal("sd_skill")
        if fix is None:
            skill = pm.Normal("skill", 0, sd, shape=players)
        else:
            skill = sd * pm.Normal("z", shape=players)
        edge = pm.Normal("first_move") + skill[white] - skill[black]
        pm.Bernoulli("y", logit_p=edge, observed=won)

    return pymc(build, seed, tune=500, draws=800, target_accept=0.8 if fix is None else 0.95)


@sick("funnel", "sd_phylogeny")
def a_trait_without_phylogenetic_signal(rng, seed, size, fix):
    species = (16, 32, 64)[size]
    index, mass = np.arange(species), rng.normal(size=species)
    shared = np.mean([index[:, None] // k == index // k for k in (1, 2, 4, 8)], axis=0)
    root, y = np.linalg.cholesky(shared), 0.75 * mass + rng.normal(0, 0.4, species)

    def model():
        sd = sample("sd_phylogeny", dist.HalfNormal())
        if fix is None:
            lineage = sample("lineage", dist.MultivariateNormal(0, scale_tril=sd * root))
        else:
            lineage = root @ effects("lineage", 0, sd, species, True)
        mean = sample("level", dist.Normal()) + sample("allometry", dist.Normal()) * mass
        sample("y", dist.Normal(mean + lineage, 0.45), obs=y)

    return nuts(model, seed, **careful(fix))


# Ridges


@sick("unidentified", "firm", "exporter")
def firm_effects_and_a_constant_trait(rng, seed, size, fix):
    firms = (6, 15, 40)[size]
    exports, capital = np.arange(firms)[:, None] % 2, rng.normal(size=(firms, 12))
    y = rng.normal(size=(firms, 1)) + 0.5 * exports + rng.normal(0.3 * capital, 0.3)

    def model():
        mean = sample("firm", dist.Normal(0, 100).expand([firms]))[:, None]
        mean += sample("elasticity", dist.Normal()) * capital
        mean += sample("exporter", dist.Normal(0, 100)) * exports if fix is None else 0
        sample("y", dist.Normal(mean, sample("sigma", dist.HalfNormal())), obs=y)

    return nuts(model, seed, draws=500)


@sick("unidentified", "biomass", "catchability")
def a_stock_known_only_by_its_index(rng, seed, size, fix):
    year = np.linspace(-1, 1, (15, 30, 60)[size])
    y = rng.normal(np.log(500 * 0.02) - 0.4 * year, 0.08)

    def density(p):
        logs = np.log(np.abs(p[:, :2]))
        # The remedy is a tagging study, which measures the catchability.
        prior = misfit(np.log([500, 0.02]), logs, [1.5, 1.5 if fix is None else 0.05])
        fit = misfit(y, logs.sum(axis=1, keepdims=True) + p[:, 2:] * year, 0.08)
        return np.where((p[:, :2] > 0).all(axis=1), fit + prior - logs.sum(axis=1), -np.inf)

    starts = rng.normal([500, 0.02, -0.4], [5, 2e-4, 0.01], (24, 3))
    names = ["biomass", "catchability", "trend"]
    return ensemble(density, starts, seed, steps=6000, burn=2000, names=names)


@sick("unidentified", "intercept", "cut")
def credit_grades_with_an_intercept(rng, seed, size, fix):
    leverage = np.linspace(-1, 1, 5)
    cuts = np.linspace(-1.5, 1.5, (2, 3, 4)[size])
    shares = np.diff(expit(cuts - leverage[:, None]), prepend=0, append=1)
    y = rng.multinomial(400, shares)

    def build(pm):
        cut = pm.Normal("cut", 0, 30, shape=len(cuts), initval=3 * cuts)
        score = pm.Normal("leverage", 0, 2) * leverage
        score += pm.Normal("intercept", 0, 30) if fix is None else 0
        # A continuation-ratio model: each grade is compared with all those above it.
        at_risk = y[:, ::-1].cumsum(axis=1)[:, :0:-1]
        pm.Binomial("y", at_risk, logit_p=cut - score[:, None], observed=y[:, :-1])

    return pymc(build, seed, tune=300, draws=300 if fix is None else 1000)


# Switched labels


@sick("label_switching", "life", "shape", "share")
def bearings_that_fail_early_or_late(rng, seed, size, fix):
    early = rng.random((80, 160, 320)[size]) < 0.3
    y = np.where(early, 0.3, 3) * rng.weibull(np.where(early, 2, 4))

    def model():
        life = sample("life", dist.LogNormal(0, 1).expand([2]))
        shape = sample("shape", dist.LogNormal(1, 0.3).expand([2]))
        share = dist.Categorical(sample("share", dist.Dirichlet(np.full(2, 4.0))))
        sample("y", dist.MixtureSameFamily(share, dist.Weibull(life, shape)), obs=y)

    run = nuts(model, seed, chains=6, warmup=400, draws=600)
    if fix is None:
        return run
    return relabelled(run, run["posterior"]["life"].to_numpy(), life=[0], shape=[0], share=[0])


@sick("label_switching", "signature", "exposure")
def mutational_signatures(rng, seed, size, fix):
    tumours = (20, 60, 400)[size]
    spectra = np.array([[12, 1, 1, 6, 1, 1], [1, 12, 1, 1, 4, 1], [1, 1, 12, 1, 1, 8]])
    spectra = spectra / spectra.sum(axis=1, keepdims=True)
    y = rng.poisson(rng.gamma(1, 25, (tumours, 3)) @ spectra)

    def model():
        signature = sample("signature", dist.Dirichlet(np.full(6, 3.0)).expand([3]))
        exposure = sample("exposure", dist.LogNormal(2.7, 1).expand([tumours, 3]))
        sample("y", dist.Poisson(exposure @ signature), obs=y)

    run = nuts(model, seed, warmup=400, draws=500 if fix is None else 2000)
    if fix is None:
        return run
    peak = run["posterior"]["signature"].to_numpy()[..., :3].argmax(axis=-1)
    return relabelled(run, peak, signature=[0], exposure=[1])


@sick("label_switching", "log_kd_a", "log_kd_b", "sites_a", "sites_b")
def two_binding_sites(rng, seed, size, fix):
    ligand = np.linspace(-4, 4, (25, 50, 100)[size])

    def bound(p):
        return sum(p[:, k + 2, None] / (1 + 10 ** (p[:, k, None] - ligand)) for k in (0, 1))

    y = rng.normal(bound(np.array([[-1.3, 1.2, 1, 1.8]]))[0], 0.05)

    def density(p):
        inside = within(p, [-3, -3, 0.3, 0.3], [3, 3, 3, 3]) & ((p[:, 0] < p[:, 1]) | (fix is None))
        return np.where(inside, misfit(y, bound(p), 0.05), -np.inf)

    starts = rng.uniform([-2, -2, 1, 1], 2, (32, 4))
    if fix is not None:
        starts[:, :2].sort(axis=1)
    names = ["log_kd_a", "log_kd_b", "sites_a", "sites_b"]
    return ensemble(density, starts, seed, steps=6000, burn=2000, names=names)


# Flipped signs


@sick("sign_flip", "gradient", "response")
def an_ordination_of_beetles(rng, seed, size, fix):
    sites = (25, 100, 1200)[size]
    response = np.r_[0.9, rng.normal(0, 0.6, 7)]
    y = rng.poisson(np.exp(0.5 + rng.normal(size=(sites, 1)) * response))

    def model():
        gradient = sample("gradient", dist.Normal().expand([sites, 1]))
        rate = sample("abundance", dist.Normal(0, 2).expand([8]))
        rate += gradient * sample("response", dist.Normal().expand([8]))
        sample("y", dist.Poisson(jnp.exp(rate)), obs=y)

    run = nuts(model, seed, chains=6, warmup=300, draws=500 if fix is None else 2000)
    if fix is None:
        return run
    run["posterior"]["first"] = run["posterior"]["response"].isel(response_dim_0=0)
    return turned(run, "first", "response", "gradient")


@sick("sign_flip", "detuning")
def a_detuned_qubit(rng, seed, size, fix):
    t = np.linspace(0, 2, (20, 50, 120)[size])

    def excited(p):
        square = p[:, :1] ** 2 + p[:, 1:2] ** 2
        return p[:, 2:] + p[:, :1] ** 2 / square * np.sin(np.sqrt(square) * t / 2) ** 2

    y = rng.normal(excited(np.array([[2.5, 1.8, 0.05]]))[0], 0.03)
    low, high = [1, -3 if fix is None else 0, 0], [4, 3, 0.2]

    def density(p):
        return np.where(within(p, low, high), misfit(y, excited(p), 0.03), -np.inf)

    starts, names = rng.uniform(low, high, (24, 3)), ["drive", "detuning", "dark_rate"]
    return ensemble(density, starts, seed, steps=6000, burn=1500, names=names)


@sick("sign_flip", "spread", "z")
def a_group_scale_left_unbounded(rng, seed, size, fix):
    herds = (10, 20, 40)[size]
    y = rng.normal(rng.normal(0, 1, (herds, 1)), 1, (herds, 5))

    def model():
        spread = sample("spread", dist.Normal(0, 2) if fix is None else dist.HalfNormal(2))
        herd = sample("mean", dist.Normal()) + spread * sample("z", dist.Normal().expand([herds]))
        sample("y", dist.Normal(herd[:, None], sample("sigma", dist.HalfNormal(2))), obs=y)

    return nuts(model, seed, chains=8, **careful(fix))


# Samplers that never adapted


@sick("unadapted")
def motor_claims_without_tuning(rng, seed, size, fix):
    x = rng.normal(size=(600, (2, 4, 8)[size]))
    y = rng.poisson(np.exp(2.5 + x @ rng.normal(0, 0.15, x.shape[1])))

    def build(pm):
        rate = pm.Normal("base", 2.5, 1) + x @ pm.Normal("rating", shape=x.shape[1])
        pm.Poisson("y", pm.math.exp(rate), observed=y)

    return pymc(build, seed, tune=0 if fix is None else 1000, draws=800)


@sick("unadapted")
def click_rates_with_a_step_from_a_pilot(rng, seed, size, fix):
    adverts = (10, 150, 2000)[size]
    y = rng.binomial(50_000, expit(rng.normal(-3, 0.5, adverts)))
    starts = {
        "advert": jnp.array(np.log(y / (50_000 - y)) + rng.normal(0, 0.02, (4, adverts))),
        "mean": jnp.array(rng.normal(-3, 0.05, 4)),
        "sd": jnp.array(rng.normal(-0.7, 0.05, 4)),
    }

    def model():
        mean, sd = sample("mean", dist.Normal(0, 5)), sample("sd", dist.HalfNormal())
        sample("y", dist.Binomial(50_000, logits=effects("advert", mean, sd, adverts, False)), y)

    pilot = {"adapt_step_size": False, "adapt_mass_matrix": False}
    pilot["step_size"] = (0.032, 0.02, 0.014)[size]
    return nuts(model, seed, starts=starts, **(pilot if fix is None else {}))


@sick("unadapted")
def reaction_rates_with_guessed_proposals(rng, seed, size, fix):
    import emcee

    coldness = np.linspace(-0.04, 0.04, (12, 30, 80)[size])
    y = rng.normal(2 - 60 * coldness, 0.1)

    def density(p):
        scaled = misfit(y, p[:, :1] - p[:, 1:2] * coldness, np.exp(p[:, 2:]))
        return scaled - len(y) * p[:, 2]

    scales = np.array([0.1, 4, 0.7]) / np.sqrt(len(y))
    move = emcee.moves.GaussianMove(1e-6 if fix is None else (1.4 * scales) ** 2)
    sampler = emcee.EnsembleSampler(8, 3, density, vectorize=True, moves=move)
    sampler.random_state = np.random.RandomState(seed).get_state()
    sampler.run_mcmc(rng.normal([2, 60, -2.3], scales, (8, 3)), 6000)
    values, names = sampler.get_chain(discard=1000).T, ["log_rate", "activation", "log_noise"]
    return xr.DataTree(xr.Dataset({n: (DIMS, v) for n, v in zip(names, values, strict=True)}))


# Heavy tails


@sick("heavy_tails", "vaccine")
def no_cases_in_the_vaccine_arms(rng, seed, size, fix):
    arms = (2, 4, 8)[size]
    placebo = rng.binomial(800, 0.03)

    def model():
        base = sample("base", dist.Normal(-3, 2))
        vaccine = cauchy("vaccine", 2.5, arms, fix)
        sample("placebo", dist.Binomial(800, logits=base), obs=placebo)
        factor("no_cases", -200 * jnp.logaddexp(0, base + vaccine).sum())

    return nuts(model, seed, **careful(fix))


@sick("heavy_tails", "grade")
def ore_grades_from_duplicate_assays(rng, seed, size, fix):
    y = rng.normal(rng.normal(size=((3, 10, 40)[size], 1)), 0.3, ((3, 10, 40)[size], 2))
    centre, scale = y.mean(axis=1), np.abs(y[:, 0] - y[:, 1]) / 2

    def build(pm):
        # With each variance integrated out, two assays leave one degree of freedom.
        if fix is None:
            pm.StudentT("grade", nu=1, mu=centre, sigma=scale)
        else:
            angle = pm.Uniform("angle", -np.pi / 2, np.pi / 2, shape=len(y))
            pm.Deterministic("grade", centre + scale * pm.math.tan(angle))

    return pymc(build, seed, tune=400, draws=(1000, 600, 300)[size] if fix is None else 2000)


@sick("heavy_tails", "lifetime")
def a_lifetime_from_few_decays(rng, seed, size, fix):
    exposure, background = rng.uniform(1, 3), rng.normal(5, 1, (10, 30, 100)[size])

    def density(p):
        # One decay and a prior of 1 / lifetime give an inverse gamma with no mean.
        log = np.log(np.abs(p[:, 0])) if fix is None else p[:, 0]
        fit = misfit(background, p[:, 1:], 1) - log - exposure * np.exp(-log)
        return np.where(p[:, 0] > 0, fit - log, -np.inf) if fix is None else fit

    names = ["lifetime" if fix is None else "log_lifetime", "background"]
    starts = rng.normal([2, 5], 0.1, (16, 2))
    return ensemble(density, starts, seed, steps=8000, burn=1000, names=names)


# Divergences with none of those causes


@sick("divergences")
def relative_risks_by_a_log_link(rng, seed, size, fix):
    dose, n = np.linspace(-1, 0, (4, 6, 10)[size]), 15
    y = np.append(rng.binomial(n, np.exp(0.9 * dose[:-1])), n)

    def model():
        # The remedy declares the bound that keeps each risk below one.
        if fix is None:
            top = sample("log_top_risk", dist.Normal(0, 1))
        else:
            top = -sample("minus_log_top_risk", dist.HalfNormal(1))
        log_risk = top + sample("log_relative_risk", dist.LogNormal(0, 0.5)) * dose
        misses = (n - y[:-1]) * jnp.log1p(-jnp.exp(log_risk[:-1]))
        factor("y", jnp.where(top < 0, y @ log_risk + misses.sum(), -jnp.inf))

    return nuts(model, seed, draws=2000, **careful(fix))


@sick("divergences")
def waiting_times_with_a_dead_time(rng, seed, size, fix):
    y = 1 + rng.exponential(2, (10, 20, 40)[size])

    def build(pm):
        top = 3 * y.min() if fix is None else y.min()
        dead = pm.Uniform("dead_time", 0, top, initval=y.min() / 10)
        wait = pm.Exponential.dist(pm.Gamma("rate", 2, 2))
        pm.Potential("y", pm.logp(wait, y - dead).sum())

    return pymc(build, seed, tune=500, draws=1500, target_accept=0.8 if fix is None else 0.95)


@sick("divergences")
def dilutions_with_every_well_positive(rng, seed, size, fix):
    cultures = (3, 6, 12)[size]
    wells = rng.integers(12, 25, cultures)

    def model():
        titre = sample("log_titre", dist.Normal(0, 4).expand([cultures]))
        # The log of 1 - exp(-cells), in a form that is finite for any titre.
        cells = jnp.exp(jnp.clip(titre, -30, 4))
        factor("y", (wells * jnp.log(-jnp.expm1(-cells))).sum())
        sterile = sample("log_contamination", dist.Normal(0, 4))
        factor("controls", -96 * jnp.exp(sterile))

    return nuts(model, seed, draws=2000, target_accept_prob=0.75 if fix is None else 0.995)


# Burn-in that was left in


@sick("warmup")
def a_cooling_curve_from_the_wrong_units(rng, seed, size, fix):
    t = np.linspace(0, 30, 40)
    y = rng.normal(293 + 60 * np.exp(-t / 8), 0.5)

    def density(p):
        mean = p[:, :1] + p[:, 1:2] * np.exp(-t * np.abs(p[:, 2:]))
        return np.where(within(p, [0, 0, 0.05], [400, 120, 0.5]), misfit(y, mean, 0.5), -np.inf)

    starts = rng.normal([20, 60, 0.1], 1e-4, (32, 3))
    names, steps = ["room", "excess", "cooling"], (2500, 4000, 6000)[size]
    return after_discarding(
        lambda n: ensemble(density, starts, seed, steps=n, names=names), steps, fix
    )


@sick("warmup")
def birth_weights_from_a_round_guess(rng, seed, size, fix):
    smoker = np.tile([-0.5, 0.5], 4000)
    y = rng.normal(3400 - 200 * smoker, 90)
    totals = np.array([y[0::2].mean(), y[1::2].mean()])

    def build(pm):
        mean = pm.Normal("weight", 3000, 1000) + pm.Normal("smoking", 0, 500) * smoker[:2]
        pm.Normal("y", mean, 90 / np.sqrt(4000), observed=totals)

    steps = (5000, 8000, 12_000)[size]
    return after_discarding(
        lambda n: pymc(build, seed, step="Metropolis", tune=0, draws=n), steps, fix
    )


@sick("warmup")
def a_probit_gibbs_sampler_from_wild_starts(rng, seed, size, fix):
    x = np.column_stack([np.ones(200), rng.normal(size=(200, (2, 4, 6)[size]))])
    truth = rng.choice([-0.7, 0.7], x.shape[1])
    side = np.sign(x @ truth + rng.normal(size=200))
    covariance = np.linalg.inv(x.T @ x + np.eye(x.shape[1]) / 1e4)
    root, start = np.linalg.cholesky(covariance), truth * rng.uniform(30, 50, (4, 1))

    def gibbs(steps):
        noise, values = np.random.default_rng(seed), [start]
        for _ in range(steps):
            margin = side * (values[-1] @ x.T)
            latent = side * (
                margin - ndtri_exp(np.log(noise.random(margin.shape)) + log_ndtr(margin))
            )
            values.append(latent @ x @ covariance + noise.normal(size=start.shape) @ root.T)
        return xr.DataTree(xr.Dataset({"beta": ((*DIMS, "term"), np.stack(values[1:], axis=1))}))

    return after_discarding(gibbs, (5000, 7000, 10_000)[size], fix)


# Slow mixing


@sick("slow_mixing")
def a_quick_look_at_district_polls(rng, seed, size, fix):
    districts = (30, 200, 2000)[size]
    urban = rng.normal(size=districts)
    y = rng.binomial(40, expit(0.3 * urban + rng.normal(0, 0.7, districts)))

    def model():
        mean = sample("national", dist.Normal()) + sample("urban", dist.Normal()) * urban
        support = effects("support", mean, sample("sd", dist.HalfNormal()), districts, True)
        sample("y", dist.Binomial(40, logits=support), obs=y)

    return nuts(model, seed, draws=longer(fix, 200))


@sick("slow_mixing")
def a_short_run_on_a_light_response(rng, seed, size, fix):
    light = np.linspace(0.1, 4, (20, 40, 80)[size])
    y = rng.normal(3 * (1 - np.exp(-light)) - 0.5, 0.2)

    def build(pm):
        saturation = 1 - pm.math.exp(-pm.LogNormal("efficiency", 0, 0.5) * light)
        uptake = pm.LogNormal("capacity", 1, 0.5) * saturation - pm.Normal("respiration")
        pm.Normal("y", uptake, pm.HalfNormal("sigma", 0.5), observed=y)

    return pymc(build, seed, step="DEMetropolisZ", tune=3000, draws=longer(fix, 1000))


@sick("slow_mixing")
def a_short_fit_to_a_rotation_curve(rng, seed, size, fix):
    radius, truth = np.linspace(-12, 12, 50), np.array([[200, 2.5, 900, 0.3]])

    def velocity(p):
        return p[:, 2:3] + p[:, :1] * 2 / np.pi * np.arctan((radius - p[:, 3:]) / p[:, 1:2])

    y = rng.normal(velocity(truth)[0], 8)

    def density(p):
        return np.where(p[:, 1] > 0, misfit(y, velocity(p), 8), -np.inf)

    starts, steps = truth * rng.normal(1, 1e-3, (20, 4)), longer(fix, (300, 700, 1500)[size])
    names = ["flat_speed", "turnover", "systemic", "centre"]
    return ensemble(density, starts, seed, steps=steps, burn=1000, names=names)


# Separate modes that no symmetry explains. The remedy is a prior that picks one.


@sick("multimodal", "thickness", "gain")
def a_film_thickness_from_a_narrow_band(rng, seed, size, fix):
    wavelength = np.linspace(620, 645, (8, 15, 30)[size])

    def reflectance(p):
        return p[:, 1:] * (0.2 + 0.1 * np.cos(4 * np.pi * 1.46 * p[:, :1] / wavelength))

    y = rng.normal(reflectance(np.array([[480, 1]]))[0], 0.015)
    low, high = ([200, 0.5], [740, 1.5]) if fix is None else ([445, 0.5], [530, 1.5])

    def density(p):
        fit = misfit(y, reflectance(p), 0.015) + misfit(1, p[:, 1:], 0.02)
        return np.where(within(p, low, high), fit, -np.inf)

    starts, names = rng.uniform(low, high, (24, 2)), ["thickness", "gain"]
    return ensemble(density, starts, seed, steps=5000, burn=1500, names=names)


@sick("multimodal", "position", "tide")
def a_position_from_depth_soundings(rng, seed, size, fix):
    track = np.linspace(0, 0.3, (5, 12, 30)[size])

    def depth(x):
        return 30 + 6 * jnp.sin(2.2 * x) + 0.6 * jnp.sin(0.9 * x + 1)

    y = rng.normal(np.asarray(depth(5.65 + track)), 0.5)

    def model():
        prior = dist.Uniform(2, 9.5) if fix is None else dist.Normal(5.65, 0.1)
        mean = depth(sample("position", prior) + track) + sample("tide", dist.Normal(0, 0.3))
        sample("y", dist.Normal(mean, 0.5), obs=y)

    starts = {"position": jnp.linspace(-2, 2, 6), "tide": jnp.zeros(6)}
    if fix is not None:
        starts["position"] = jnp.linspace(5.5, 5.8, 6)
    return nuts(model, seed, chains=6, starts=starts, step_size=0.01)


@sick("multimodal", "delay", "magnification")
def the_delay_of_a_lensed_quasar(rng, seed, size, fix):
    t = np.linspace(0, 200, (30, 60, 120)[size])

    def source(t, sin):
        return sin(t / 6) + 0.15 * sin(t / 17)

    y = rng.normal(0.7 * source(t - 25, np.sin), 0.25)

    def build(pm):
        delay = pm.Uniform("delay", *((10, 80) if fix is None else (15, 35)))
        mean = pm.LogNormal("magnification", -0.3, 0.3) * source(t - delay, pm.math.sin)
        pm.Normal("y", mean, pm.HalfNormal("sigma", 0.5), observed=y)

    guesses = [{"delay": d} for d in (22, 30, 58, 66)] if fix is None else None
    return pymc(build, seed, tune=500, initvals=guesses, init="adapt_diag")
