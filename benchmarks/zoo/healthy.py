"""Healthy models, among them look-alikes of the sick ones. The rules were tuned on these."""

import jax.numpy as jnp
import numpy as np
from numpyro import deterministic, sample
from numpyro import distributions as dist

from benchmarks.zoo.samplers import ensemble, nuts, pymc
from benchmarks.zoo.sick import components, effects, line_density, linear, mix, regression, student

HEALTHY = {}
CAREFUL = {"target_accept_prob": 0.95}


def healthy(model):
    HEALTHY[model.__name__] = ("healthy", (), model)
    return model


@healthy
def plain_regression(rng, seed, size, fix):
    return nuts(linear(*regression(rng, 400, (2, 20, 100)[size])), seed)


@healthy
def logistic_regression(rng, seed, size, fix):
    x, y = regression(rng, 500, (2, 10, 30)[size], noise=3)

    def model():
        beta = sample("beta", dist.Normal().expand([x.shape[1]]))
        logits = sample("a", dist.Normal()) + x @ beta
        deterministic("p", 1 / (1 + jnp.exp(-logits)))
        sample("y", dist.Bernoulli(logits=logits), obs=(y > 1).astype(int))

    return nuts(model, seed)


@healthy
def noncentred_groups(rng, seed, size, fix):
    y = rng.normal(size=(10, 200, 3000)[size])

    def model():
        mu, tau = sample("mu", dist.Normal()), sample("tau", dist.HalfNormal(0.5))
        sample("y", dist.Normal(effects("theta", mu, tau, len(y), True), 1), obs=y)

    return nuts(model, seed, **CAREFUL)


@healthy
def centred_with_much_data(rng, seed, size, fix):
    count = (20, 1000, 5000)[size]
    y = rng.normal(0, 1, count)

    def model():
        mu, tau = sample("mu", dist.Normal()), sample("tau", dist.HalfNormal(2))
        sample("y", dist.Normal(effects("theta", mu, tau, count, False), 0.2), obs=y)

    return nuts(model, seed)


@healthy
def many_independent_rates(rng, seed, size, fix):
    y = rng.poisson(20, (1000, 4000, 10_000)[size])

    def model():
        sample("y", dist.Poisson(sample("rate", dist.Gamma(2, 0.1).expand([len(y)]))), obs=y)

    return nuts(model, seed)


@healthy
def a_smooth_curve(rng, seed, size, fix):
    grid, x = np.linspace(0, 1, (100, 1000, 4000)[size]), rng.random(150)
    y = np.sin(6 * x) + rng.normal(0, 0.3, 150)

    def basis(at):
        return np.cos(np.pi * at[:, None] * np.arange(15)) / (1 + np.arange(15))

    def model():
        weight = sample("weight", dist.Normal().expand([15]))
        deterministic("curve", basis(grid) @ weight)
        sample("y", dist.Normal(basis(x) @ weight, sample("sigma", dist.HalfNormal())), obs=y)

    return nuts(model, seed)


@healthy
def an_ordered_mixture(rng, seed, size, fix):
    y = rng.normal(np.where(rng.random((100, 300, 900)[size]) < 0.4, -2, 2), 0.8)

    def model():
        parts = dist.Normal(components("mu", 2, True), sample("sd", dist.LogNormal(0, 0.3)))
        mix(sample("w", dist.Dirichlet(np.full(2, 5.0))), parts, y)

    return nuts(model, seed)


@healthy
def a_simplex(rng, seed, size, fix):
    counts = rng.poisson(8, (3, 30, 500)[size])

    def model():
        shares = sample("shares", dist.Dirichlet(np.ones(len(counts))))
        sample("y", dist.Multinomial(counts.sum(), shares), obs=counts)

    return nuts(model, seed)


@healthy
def a_correlation_matrix(rng, seed, size, fix):
    width = (2, 4, 8)[size]
    y = rng.normal(size=(100, width)) + 0.5 * rng.normal(size=(100, 1))

    def model():
        lower = sample("lower", dist.LKJCholesky(width, 2))
        deterministic("correlation", lower @ lower.T)
        scale = sample("scale", dist.LogNormal().expand([width]))
        sample("y", dist.MultivariateNormal(0, scale_tril=scale[:, None] * lower), obs=y)

    return nuts(model, seed)


@healthy
def heavy_tails_done_well(rng, seed, size, fix):
    return nuts(lambda: student("x", 1.5, (3, 30, 300)[size], True), seed, target_accept_prob=0.97)


@healthy
def ratios_without_a_mean(rng, seed, size, fix):
    def model():
        top = sample("top", dist.Normal(1, 1).expand([(1, 30, 1000)[size]]))
        deterministic("ratio", top / sample("bottom", dist.Normal(0.5, 1).expand(top.shape)))

    return nuts(model, seed)


@healthy
def rare_exceedances(rng, seed, size, fix):
    def model():
        level = sample("level", dist.Normal().expand([(5, 100, 2000)[size]]))
        deterministic("flood", (level > 3.2).astype(int))
        deterministic("damage", jnp.maximum(level - 2.8, 0) ** 2)

    return nuts(model, seed)


@healthy
def overdispersed_counts(rng, seed, size, fix):
    x = rng.normal(size=(100, 300, 1000)[size])
    y = rng.negative_binomial(3, 3 / (3 + np.exp(1.5 + 0.4 * x)))

    def model():
        mean = jnp.exp(sample("a", dist.Normal(0, 2)) + sample("b", dist.Normal()) * x)
        sample("y", dist.NegativeBinomial2(mean, sample("shape", dist.LogNormal(1, 1))), obs=y)

    return nuts(model, seed)


@healthy
def an_autoregression(rng, seed, size, fix):
    y = np.convolve(rng.normal(size=(100, 400, 2000)[size]), [1, 0.6, 0.3])

    def model():
        mean = sample("c", dist.Normal()) + sample("phi", dist.Uniform(-1, 1)) * y[:-1]
        sample("y", dist.Normal(mean, sample("sigma", dist.HalfNormal(2))), obs=y[1:])

    return nuts(model, seed, chains=2, draws=1500)


@healthy
def survival_times(rng, seed, size, fix):
    y = 3 * rng.weibull(1.5, (30, 100, 500)[size])

    def model():
        scale, shape = sample("scale", dist.LogNormal(0, 2)), sample("shape", dist.LogNormal())
        deterministic("survival", jnp.exp(-((np.arange(1, 15) / scale) ** shape)))
        sample("y", dist.Weibull(scale, shape), obs=y)

    return nuts(model, seed, chains=8, draws=600)


@healthy
def effects_that_sum_to_zero(rng, seed, size, fix):
    count = (4, 40, 400)[size]
    y = rng.normal(rng.normal(3, 1, (count, 1)), 1, (count, 8))

    def model():
        effect = sample("effect", dist.ZeroSumNormal(1.0, (len(y),)))
        sample("y", dist.Normal(sample("mean", dist.Normal(0, 5)) + effect[:, None], 1), obs=y)

    return nuts(model, seed)


@healthy
def long_metropolis(rng, seed, size, fix):
    y = rng.normal(1, 2, (20, 100, 500)[size])

    def build(pm):
        pm.Normal("y", pm.Normal("mu", 0, 5), pm.HalfNormal("sigma", 5), observed=y)

    return pymc(build, seed, step="Metropolis", tune=2000, draws=6000)


@healthy
def variable_selection(rng, seed, size, fix):
    x = rng.normal(size=(40, (2, 4, 6)[size]))
    y = 0.4 * x[:, 0] + rng.normal(size=40)

    def build(pm):
        chosen = pm.Bernoulli("chosen", 0.4, shape=x.shape[1])
        beta = pm.Deterministic("beta", chosen * pm.Normal("slab", 0, 0.4, shape=x.shape[1]))
        pm.Normal("y", x @ beta, 1, observed=y)

    return pymc(build, seed, draws=2500)


@healthy
def a_long_ensemble(rng, seed, size, fix):
    starts = rng.normal([4, -1, -0.3], 0.02, ((8, 16, 32)[size], 3))
    return ensemble(line_density(rng), starts, seed, steps=10_000, burn=1000)


@healthy
def a_skewed_ensemble(rng, seed, size, fix):
    def density(p):
        return (2 * p - np.exp(p)).sum(axis=1)

    return ensemble(density, rng.normal(size=((8, 16, 32)[size], 2)), seed, steps=10_000, burn=1000)


@healthy
def robust_regression(rng, seed, size, fix):
    x = rng.normal(size=(50, 150, 500)[size])
    y = x + rng.standard_t(3, len(x))

    def build(pm):
        mean, freedom = pm.Normal("a") + pm.Normal("b") * x, pm.Gamma("nu", 2, 0.1)
        pm.StudentT("y", freedom, mu=mean, sigma=pm.HalfNormal("sigma", 2), observed=y)

    return pymc(build, seed)


@healthy
def two_modes_that_mix(rng, seed, size, fix):
    def model():
        mix_weights = dist.Categorical(np.array([0.4, 0.6]))
        parts = dist.Normal(np.array([-1, 1]) * (1.2, 1.4, 1.6)[size], 1)
        sample("x", dist.MixtureSameFamily(mix_weights, parts))

    return nuts(model, seed, draws=2500)
