"""Healthy models from applied fields, written without sight of the rules and not used to tune them.

The labels are model-labelled.
"""

import jax.numpy as jnp
import numpy as np
from numpyro import deterministic, factor, sample
from numpyro import distributions as dist

from benchmarks.zoo.applied_sick import expit, garch, garch_returns, oral_dose
from benchmarks.zoo.samplers import ensemble, nuts, pymc
from benchmarks.zoo.sick import effects

HELD_OUT_HEALTHY = {}


def healthy(model):
    HELD_OUT_HEALTHY[model.__name__] = ("healthy", (), model)
    return model


@healthy
def occupancy_from_five_visits(rng, seed, size, fix):
    forest = rng.normal(size=(150, 500, 2000)[size])
    seen = rng.binomial(5, 0.45 * (rng.random(len(forest)) < expit(0.2 + forest)))

    def model():
        logit = sample("base", dist.Normal(0, 1.5)) + sample("forest", dist.Normal()) * forest
        detection, occupancy = sample("detection", dist.Beta(2, 2)), 1 / (1 + jnp.exp(-logit))
        present = occupancy * detection**seen * (1 - detection) ** (5 - seen)
        either = present + (1 - occupancy) * (seen == 0)
        deterministic("occupied", jnp.where(seen > 0, 1.0, present / either))
        factor("y", jnp.log(either).sum())

    return nuts(model, seed)


@healthy
def a_two_parameter_exam(rng, seed, size, fix):
    pupils = (150, 400, 600)[size]
    logits = rng.lognormal(0, 0.25, 12) * rng.normal(size=(pupils, 1)) + rng.normal(size=12)
    right = (rng.random(logits.shape) < expit(logits)).astype(int)

    def model():
        ability = sample("ability", dist.Normal().expand([pupils]))
        slope = sample("discrimination", dist.LogNormal(0, 0.3).expand([12]))
        easiness = sample("easiness", dist.Normal(0, 1.5).expand([12]))
        sample("y", dist.Bernoulli(logits=slope * ability[:, None] + easiness), obs=right)

    return nuts(model, seed)


@healthy
def a_football_season(rng, seed, size, fix):
    teams = (12, 20, 36)[size]
    home, away = np.nonzero(1 - np.eye(teams))
    attack, defence = rng.normal(0, 0.3, (2, teams))
    scorer, conceder, at_home = np.r_[home, away], np.r_[away, home], np.repeat([1, 0], len(home))
    goals = rng.poisson(np.exp(0.1 + 0.25 * at_home + attack[scorer] - defence[conceder]))

    def strengths(name):
        z = sample(f"{name}_z", dist.ZeroSumNormal(1.0, (teams,)))
        return deterministic(name, sample(f"sd_{name}", dist.HalfNormal(0.5)) * z)

    def model():
        rate = sample("base", dist.Normal()) + sample("home", dist.Normal(0, 0.5)) * at_home
        attack, defence = strengths("attack"), strengths("defence")
        deterministic("rank", jnp.argsort(jnp.argsort(-attack - defence)) + 1)
        sample("y", dist.Poisson(jnp.exp(rate + attack[scorer] - defence[conceder])), obs=goals)

    return nuts(model, seed, draws=1500, target_accept_prob=0.9)


@healthy
def cancer_in_small_areas(rng, seed, size, fix):
    areas = (60, 500, 2000)[size]
    expected, deprivation = rng.gamma(4, 4, areas), rng.normal(size=areas)
    cases = rng.poisson(expected * rng.lognormal(0.15 * deprivation, 0.25))

    def model():
        mean = sample("base", dist.Normal()) + sample("deprivation", dist.Normal()) * deprivation
        log_risk = effects("log_risk", mean, sample("sd", dist.HalfNormal(0.5)), areas, True)
        sample("y", dist.Poisson(expected * jnp.exp(log_risk)), obs=cases)

    return nuts(model, seed, draws=1500, target_accept_prob=0.9)


@healthy
def stationary_garch(rng, seed, size, fix):
    returns = garch_returns(rng, (400, 600, 900)[size], 0.2, 0.25, 0.55)

    def model():
        persistence, news = sample("persistence", dist.Beta(8, 2)), sample("news", dist.Beta(2, 4))
        omega = deterministic("omega", sample("variance", dist.LogNormal()) * (1 - persistence))
        deterministic("half_life", np.log(0.5) / jnp.log(persistence))
        garch(returns, omega, persistence * news, persistence * (1 - news))

    return nuts(model, seed, target_accept_prob=0.95)


@healthy
def pain_on_an_ordinal_scale(rng, seed, size, fix):
    patients, grades = (150, 400, 1000)[size], (4, 5, 7)[size]
    x = np.column_stack([rng.choice([-0.5, 0.5], patients), rng.normal(size=patients)])
    pain = np.digitize(rng.logistic(x @ [-0.8, 0.4]), np.linspace(-1.5, 1.5, grades - 1))

    def model():
        cumulative = sample("shares", dist.Dirichlet(np.full(grades, 2.0))).cumsum()[:-1]
        cuts = deterministic("cuts", jnp.log(cumulative) - jnp.log1p(-cumulative))
        effect = sample("effect", dist.Normal().expand([2]))
        deterministic("odds_ratio", jnp.exp(effect))
        sample("y", dist.OrderedLogistic(x @ effect, cuts), obs=pain)

    return nuts(model, seed)


@healthy
def one_oral_dose(rng, seed, size, fix):
    t = np.tile([0.25, 0.5, 1, 2, 4, 6, 8, 12, 24], (2, 4, 10)[size])
    y = rng.lognormal(np.log(oral_dose(t, 1.5, 4, 35)), 0.15)

    def build(pm):
        clearance, volume = pm.LogNormal("clearance", 1.5, 0.5), pm.LogNormal("volume", 3.5, 0.5)
        absorption = clearance / volume + pm.LogNormal("absorption_excess", 0, 0.7)
        pm.Deterministic("half_life", np.log(2) * volume / clearance)
        curve = oral_dose(t, absorption, clearance, volume, pm.math.exp)
        pm.LogNormal("y", pm.math.log(curve), pm.HalfNormal("cv", 0.3), observed=y)

    return pymc(build, seed, target_accept=0.9)


@healthy
def bycatch_with_extra_zeros(rng, seed, size, fix):
    depth = rng.normal(size=(150, 400, 1000)[size])
    caught = rng.poisson(np.exp(1.2 - 0.4 * depth)) * (rng.random(len(depth)) < 0.6)

    def build(pm):
        mean = pm.math.exp(pm.Normal("base", 0, 2) + pm.Normal("depth") * depth)
        pm.ZeroInflatedPoisson("y", pm.Beta("present", 2, 2), mean, observed=caught)

    return pymc(build, seed)


@healthy
def an_x_ray_spectrum(rng, seed, size, fix):
    energy = np.geomspace(0.5, 8, (30, 60, 120)[size])

    def log_counts(log_norm, index, column):
        return log_norm - index * np.log(energy) - column * energy**-2.5

    counts = rng.poisson(np.exp(log_counts(5, 1.8, 0.4)))

    def density(p):
        expected = log_counts(*p.T[..., None])
        return np.where(p[:, 2] > 0, (counts * expected - np.exp(expected)).sum(axis=1), -np.inf)

    starts, names = rng.normal([5, 1.8, 0.4], 0.01, (32, 3)), ["log_norm", "index", "column"]
    return ensemble(density, starts, seed, steps=10_000, burn=1000, names=names)


@healthy
def fish_growth(rng, seed, size, fix):
    age = rng.uniform(0.5, 14, (80, 150, 300)[size])
    log_length = rng.normal(np.log(70 * (1 - np.exp(-0.3 * (age + 0.5)))), 0.08)

    def density(p):
        inside = (p > 0).all(axis=1) & (p < [200, 2, 5, 1]).all(axis=1)
        longest, rate, head_start, cv = np.abs(p).T[..., None]
        mean = np.log(-longest * np.expm1(-rate * (age + head_start)))
        each = -np.log(cv) - ((log_length - mean) / cv) ** 2 / 2
        return np.where(inside, each.sum(axis=1), -np.inf)

    starts = [70, 0.3, 0.5, 0.08] * rng.lognormal(0, 0.01, (24, 4))
    names = ["longest", "rate", "head_start", "cv"]
    return ensemble(density, starts, seed, steps=12_000, burn=1500, names=names)
