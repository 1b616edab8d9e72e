"""Sick models, each with its true cause and its remedy.

A model takes a generator for its data, a seed, a size from 0 to 2, and `fix`: None for the sick
run, or the report whose advice is to be followed. The rules were tuned on these models. The
labels are model-labelled.
"""

import jax.numpy as jnp
import numpy as np
from numpyro import deterministic, factor, sample
from numpyro import distributions as dist
from numpyro.infer import init_to_sample

from benchmarks.zoo.samplers import ensemble, nuts, pymc

SICK = {}


def sick(kind, *culprits):
    def register(model):
        SICK[model.__name__] = (kind, culprits, model)
        return model

    return register


def effects(name, mean, scale, count, noncentred):
    if noncentred:
        return deterministic(
            name, mean + scale * sample(f"{name}_z", dist.Normal().expand([count]))
        )
    return sample(name, dist.Normal(mean, scale).expand([count]))


def careful(fix):
    """A modeller who rewrites a model after divergences also takes smaller steps."""
    return {"target_accept_prob": 0.95} if fix is not None else {}


def regression(rng, n, k, noise=1.0):
    x = rng.normal(size=(n, k))
    return x, 1 + x @ rng.normal(size=k) + noise * rng.normal(size=n)


def line_density(rng, n=50):
    x = rng.uniform(0, 10, n)
    y = 4 - x + rng.normal(0, 0.7, n)

    def density(p):
        residuals = (y - p[:, :1] - p[:, 1:2] * x) * np.exp(-p[:, 2:])
        return -n * p[:, 2] - (residuals**2).sum(axis=1) / 2 - (p[:, 2] / 5) ** 2

    return density


def longer(fix, draws):
    return draws if fix is None else fix.draws_needed or draws


# Funnels


@sick("funnel", "tau")
def meta_analysis(rng, seed, size, fix):
    error = rng.uniform(0.3, 0.8, (6, 15, 40)[size])
    y = rng.normal(0.2, np.hypot(0.1, error))

    def model():
        mu, tau = sample("mu", dist.Normal()), sample("tau", dist.HalfNormal(0.5))
        sample("y", dist.Normal(effects("effect", mu, tau, len(y), fix is not None), error), obs=y)

    return nuts(model, seed, **careful(fix))


@sick("funnel", "sd_site")
def sparse_binomial(rng, seed, size, fix):
    y = rng.binomial(5, 0.3, (12, 100, 2000)[size])

    def model():
        mean, sd = sample("mean", dist.Normal(0, 2)), sample("sd_site", dist.HalfNormal())
        logit = effects("site", mean, sd, len(y), fix is not None)
        sample("y", dist.Binomial(5, logits=logit), obs=y)

    return nuts(model, seed, **careful(fix))


@sick("funnel", "sd_slope")
def varying_slopes(rng, seed, size, fix):
    count = (8, 30, 1000)[size]
    group, x = np.repeat(np.arange(count), 8), rng.normal(size=8 * count)
    y = rng.normal(0, 2, count)[group] + 0.5 * x + rng.normal(size=len(x))

    def model():
        level = effects("level", 0, sample("sd_level", dist.HalfNormal(3)), count, False)
        sd = sample("sd_slope", dist.HalfNormal())
        slope = effects("slope", sample("b", dist.Normal()), sd, count, fix is not None)
        noise = sample("sigma", dist.HalfNormal(2))
        sample("y", dist.Normal(level[group] + slope[group] * x, noise), obs=y)

    return nuts(model, seed, **careful(fix))


@sick("funnel", "drift_sd")
def local_level(rng, seed, size, fix):
    y = rng.normal(size=(20, 50, 120)[size])

    def model():
        sd = sample("drift_sd", dist.HalfNormal(0.5))
        if fix is None:
            level = sample("level", dist.GaussianRandomWalk(sd, len(y)))
        else:
            level = deterministic("level", effects("step", 0, sd, len(y), True).cumsum())
        sample("y", dist.Normal(sample("start", dist.Normal()) + level, 1), obs=y)

    return nuts(model, seed, **careful(fix))


@sick("funnel", "precision")
def poisson_by_precision(rng, seed, size, fix):
    y = rng.poisson(3, (10, 20, 40)[size])

    def build(pm):
        precision, base = pm.Gamma("precision", 0.5, 0.005), pm.Normal("base", 0, 2)
        if fix is None:
            area = pm.Normal("area", 0, tau=precision, shape=len(y))
        else:
            area = pm.Normal("z", shape=len(y)) / pm.math.sqrt(precision)
        pm.Poisson("y", pm.math.exp(base + area), observed=y)

    return pymc(build, seed, target_accept=0.8 if fix is None else 0.95)


@sick("funnel", "shrinkage")
def shrunk_regression(rng, seed, size, fix):
    x = rng.normal(size=(60, (5, 15, 40)[size]))
    y = rng.normal(size=60)

    def build(pm):
        scale, shape = pm.HalfNormal("shrinkage", 1), x.shape[1]
        if fix is None:
            beta = pm.Normal("beta", 0, scale, shape=shape)
        else:
            beta = scale * pm.Normal("z", shape=shape)
        pm.Normal("y", x @ beta, pm.HalfNormal("sigma", 2), observed=y)

    return pymc(build, seed, target_accept=0.8 if fix is None else 0.95)


# Ridges


@sick("unidentified", "a", "b")
def two_intercepts(rng, seed, size, fix):
    x, y = regression(rng, (200, 500, 1000)[size], 3)

    def model():
        level = sample("a", dist.Normal(0, 300))
        level += sample("b", dist.Normal(0, 300)) if fix is None else 0
        mean = level + x @ sample("slope", dist.Normal(0, 5).expand([3]))
        sample("y", dist.Normal(mean, sample("sigma", dist.HalfNormal(2))), obs=y)

    return nuts(model, seed, draws=500)


@sick("unidentified", "ability", "difficulty")
def item_response(rng, seed, size, fix):
    people, items = (15, 30, 60)[size], 12
    y = rng.normal(size=(people, 1)) - rng.normal(size=items) + rng.normal(0, 0.3, (people, items))

    def model():
        free = dist.Normal(0, 500).expand([people])
        ability = sample("ability", free if fix is None else dist.ZeroSumNormal(500, (people,)))
        difficulty = sample("difficulty", dist.Normal(0, 500).expand([items]))
        sample("y", dist.Normal(ability[:, None] - difficulty, 0.3), obs=y)

    return nuts(model, seed, draws=500 if fix is None else 4000)


@sick("unidentified", "amplitude", "efficiency")
def product_of_two(rng, seed, size, fix):
    x = rng.uniform(1, 3, (100, 400, 1600)[size])
    y = 2 * x + rng.normal(0, 0.1, len(x))

    def model():
        gain = sample("amplitude", dist.LogNormal(0, 3))
        gain *= sample("efficiency", dist.LogNormal(0, 3)) if fix is None else 1
        sample("y", dist.Normal(gain * x, sample("sigma", dist.HalfNormal())), obs=y)

    return nuts(model, seed, draws=500)


@sick("unidentified", "weight")
def softmax_without_a_baseline(rng, seed, size, fix):
    counts = rng.multinomial(3000, rng.dirichlet(np.full((3, 5, 9)[size], 8)))

    def model():
        weight = sample("weight", dist.Normal(0, 200).expand([len(counts) - (fix is not None)]))
        logits = weight if fix is None else jnp.append(weight, 0)
        sample("y", dist.Multinomial(3000, logits=logits), obs=counts)

    return nuts(model, seed, draws=500 if fix is None else 1000)


@sick("unidentified", "beta")
def shares_that_sum_to_one(rng, seed, size, fix):
    shares = rng.dirichlet(np.ones((3, 4, 6)[size]), 150)
    y = shares @ rng.normal(size=shares.shape[1]) + rng.normal(0, 0.2, 150)
    x = np.column_stack([shares, np.ones(150)]) if fix is None else shares

    def build(pm):
        beta = pm.Normal("beta", 0, 100, shape=x.shape[1])
        pm.Deterministic("fitted", x[:20] @ beta)
        pm.Normal("y", x @ beta, pm.HalfNormal("sigma"), observed=y)

    return pymc(build, seed, draws=400, tune=400)


@sick("unidentified", "offset", "zero_point")
def two_calibrations(rng, seed, size, fix):
    y = rng.normal(3, 0.5, (30, 100, 300)[size])

    def build(pm):
        level = pm.Normal("offset", 0, 50)
        level += pm.Normal("zero_point", 0, 50) if fix is None else 0
        pm.Normal("y", level, pm.HalfNormal("scatter"), observed=y)

    return pymc(build, seed, step="Slice", draws=1500)


# Switched labels


def components(name, count, fix, spread=5):
    prior = dist.Normal(0, spread).expand([count])
    if fix is None:
        return sample(name, prior)
    ordered = sample(name, dist.ImproperUniform(dist.constraints.ordered_vector, (), (count,)))
    factor(f"{name}_prior", prior.log_prob(ordered).sum())
    return ordered


def mix(weights, parts, y):
    sample("y", dist.MixtureSameFamily(dist.Categorical(weights), parts), obs=y)


@sick("label_switching", "mu", "w", "sd")
def three_normals(rng, seed, size, fix):
    n = (150, 300, 600)[size]
    y = rng.normal(np.array([-2.5, 0.3, 3])[rng.choice(3, n, p=[0.3, 0.45, 0.25])], 0.5)

    def model():
        sd = sample("sd", dist.LogNormal(-0.5, 0.3).expand([3]))
        mix(
            sample("w", dist.Dirichlet(np.full(3, 8.0))),
            dist.Normal(components("mu", 3, fix), sd),
            y,
        )

    return nuts(model, seed)


@sick("label_switching", "log_rate", "rate", "w")
def two_poissons(rng, seed, size, fix):
    y = rng.poisson(np.where(rng.random((100, 300, 900)[size]) < 0.35, 3, 15))

    def model():
        rate = deterministic("rate", jnp.exp(components("log_rate", 2, fix, 3)))
        mix(sample("w", dist.Dirichlet(np.full(2, 4.0))), dist.Poisson(rate), y)

    return nuts(model, seed, chains=6)


@sick("label_switching", "slope", "w", "p")
def two_regressions(rng, seed, size, fix):
    x = rng.normal(size=(100, 400, 2000)[size])
    y = np.where(rng.random(len(x)) < 0.4, -0.5, 2) * x + rng.normal(0, 0.4, len(x))

    def model():
        w = sample("w", dist.Dirichlet(np.full(2, 3.0)))
        parts = dist.Normal(
            components("slope", 2, fix) * x[:, None], sample("s", dist.HalfNormal())
        )
        each = jnp.log(w) + parts.log_prob(y[:, None])
        deterministic("p", 1 / (1 + jnp.exp(each[:, 1] - each[:, 0])))
        mix(w, parts, y)

    return nuts(model, seed, chains=6, draws=600)


@sick("label_switching", "log_time", "amplitude", "time")
def two_decays(rng, seed, size, fix):
    t = np.linspace(0, 8, (60, 120, 300)[size])
    y = 2 * np.exp(-t / 0.3) + np.exp(-t / 3) + rng.normal(0, 0.05, len(t))

    def model():
        time = deterministic("time", jnp.exp(components("log_time", 2, fix, 1.5)))
        amplitude = sample("amplitude", dist.LogNormal(0, 0.7).expand([2]))
        sample("y", dist.Normal(jnp.exp(-t[:, None] / time) @ amplitude, 0.05), obs=y)

    return nuts(model, seed, chains=6)


@sick("label_switching", "centre1", "centre2", "height1", "height2")
def two_peaks_by_name(rng, seed, size, fix):
    t = np.linspace(-4, 4, (60, 120, 240)[size])
    y = np.exp(-((t + 1) ** 2) / 2) + 2 * np.exp(-((t - 1.5) ** 2) / 2) + rng.normal(0, 0.1, len(t))

    def model():
        first = sample("centre1", dist.Normal(0, 2))
        if fix is None:
            second = sample("centre2", dist.Normal(0, 2))
        else:
            second = deterministic("centre2", first + sample("gap", dist.HalfNormal(3)))
        heights = [sample(f"height{k}", dist.LogNormal(0, 0.5)) for k in (1, 2)]
        peaks = [
            h * jnp.exp(-((t - c) ** 2) / 2) for h, c in zip(heights, (first, second), strict=True)
        ]
        sample("y", dist.Normal(sum(peaks), 0.1), obs=y)

    return nuts(model, seed, chains=6)


@sick("label_switching", "first", "rest", "w")
def clusters_in_space(rng, seed, size, fix):
    width = (2, 5, 20)[size]
    centres = np.column_stack([[-1.5, 2], rng.normal(size=(2, width))])
    y = centres[(rng.random(200) < 0.4).astype(int)] + rng.normal(0, 0.7, (200, width + 1))

    def model():
        rest = sample("rest", dist.Normal(0, 2).expand([2, width]))
        parts = dist.Normal(jnp.column_stack([components("first", 2, fix), rest]), 0.7).to_event(1)
        mix(sample("w", dist.Dirichlet(np.full(2, 3.0))), parts, y)

    return nuts(model, seed, chains=6, draws=600)


# Flipped signs


def signed(name, fix, scale=2):
    return sample(name, dist.Normal(0, scale) if fix is None else dist.HalfNormal(scale))


@sick("sign_flip", "amplitude")
def squared_amplitude(rng, seed, size, fix):
    x = rng.uniform(0, 2, (30, 100, 300)[size])
    y = 1 + 2.2 * x + rng.normal(0, 0.4, len(x))

    def model():
        mean = sample("base", dist.Normal(0, 3)) + signed("amplitude", fix) ** 2 * x
        sample("y", dist.Normal(mean, sample("sigma", dist.HalfNormal())), obs=y)

    return nuts(model, seed, chains=6)


@sick("sign_flip", "anchor", "loading")
def marginal_factor(rng, seed, size, fix):
    loadings = np.r_[1.2, rng.normal(size=(3, 6, 12)[size])]
    y = rng.normal(size=(200, 1)) * loadings + rng.normal(0, 0.6, (200, len(loadings)))

    def model():
        rest = sample("loading", dist.Normal().expand([len(loadings) - 1]))
        # The sign is fixed after sampling, since a bound leaves a minor mode at its edge.
        first = sample("raw" if fix is not None else "anchor", dist.Normal())
        noise = sample("noise", dist.LogNormal(-0.5, 0.5))
        column = jnp.append(first, rest)[:, None]
        covariance = column @ column.T + noise**2 * jnp.eye(len(loadings))
        sample("y", dist.MultivariateNormal(0, covariance), obs=y)

    run = nuts(model, seed, chains=6, draws=600)
    return run if fix is None else turned(run, "raw", "loading")


def turned(run, anchor, *others):
    posterior = run["posterior"].to_dataset()
    sign = np.sign(posterior[anchor])
    run["posterior"] = posterior.assign(
        {name: sign * posterior[name] for name in (anchor, *others)}
    )
    return run


@sick("sign_flip", "anchor", "position", "discrimination")
def ideal_points(rng, seed, size, fix):
    people, items = (20, 60, 1000)[size], 15
    weights = np.r_[1.5, rng.normal(size=items - 1)]
    y = rng.normal(size=(people, 1)) * weights + rng.normal(0, 0.8, (people, items))

    def model():
        rest = sample("discrimination", dist.Normal().expand([items - 1]))
        weight = jnp.append(sample("anchor", dist.Normal()), rest)
        position = sample("position", dist.Normal().expand([people]))
        sample("y", dist.Normal(position[:, None] * weight, 0.8), obs=y)

    run = nuts(model, seed, chains=6, draws=600 if fix is None else 2500)
    return run if fix is None else turned(run, "anchor", "position", "discrimination")


@sick("sign_flip", "weight_in", "weight_out")
def one_neuron(rng, seed, size, fix):
    x = rng.normal(size=(50, 150, 400)[size])
    y = 2 * np.tanh(1.5 * x) + 0.5 + rng.normal(0, 0.3, len(x))

    def model():
        hidden = jnp.tanh(signed("weight_in", fix) * x)
        mean = sample("weight_out", dist.Normal(0, 2)) * hidden + sample("bias", dist.Normal())
        sample("y", dist.Normal(mean, 0.3), obs=y)

    return nuts(model, seed, chains=6)


@sick("sign_flip", "frequency")
def cosine(rng, seed, size, fix):
    t = np.linspace(0, 1.5, (20, 50, 150)[size])
    y = np.cos(1.3 * t) + rng.normal(0, 0.1, len(t))

    def density(p):
        inside = (np.abs(p[:, 0]) < 3) & ((p[:, 0] > 0) | (fix is None))
        squares = ((y - p[:, 1:] * np.cos(p[:, :1] * t)) ** 2).sum(axis=1)
        return np.where(inside, -squares / 0.02, -np.inf)

    starts = rng.uniform([-2 if fix is None else 0.5, 0.5], [2, 1.5], (16, 2))
    return ensemble(density, starts, seed, steps=6000, burn=1000, names=["frequency", "height"])


@sick("sign_flip", "width")
def unsigned_width(rng, seed, size, fix):
    t = np.linspace(-3, 3, (30, 80, 200)[size])
    y = 2 * np.exp(-((t / 1.1) ** 2) / 2) + rng.normal(0, 0.15, len(t))

    def build(pm):
        width = pm.Normal("width", 0, 2) if fix is None else pm.HalfNormal("width", 2)
        curve = pm.Normal("height", 1, 2) * pm.math.exp(-((t / width) ** 2) / 2)
        pm.Normal("y", curve, pm.HalfNormal("sigma"), observed=y)

    return pymc(build, seed)


# Samplers that never adapted


def linear(x, y, prior=10):
    def model():
        mean = sample("a", dist.Normal(0, prior))
        mean += x @ sample("b", dist.Normal(0, prior).expand([x.shape[1]]))
        sample("y", dist.Normal(mean, sample("sigma", dist.HalfNormal(prior))), obs=y)

    return model


@sick("unadapted")
def ten_warmup_steps(rng, seed, size, fix):
    x = rng.normal(size=(500, (3, 8, 20)[size]))
    y = rng.poisson(np.exp(2 + 0.2 * x.sum(axis=1) / np.sqrt(x.shape[1])))

    def model():
        rate = sample("a", dist.Normal(0, 3)) + x @ sample("b", dist.Normal().expand([x.shape[1]]))
        sample("y", dist.Poisson(jnp.exp(rate)), obs=y)

    return nuts(model, seed, warmup=10 if fix is None else 1000, draws=500)


@sick("unadapted")
def a_fixed_large_step(rng, seed, size, fix):
    n = (100, 400, 1600)[size]
    fixed = {"adapt_step_size": False, "adapt_mass_matrix": False, "step_size": 1.4 / np.sqrt(n)}
    return nuts(linear(*regression(rng, n, 4)), seed, **(fixed if fix is None else {}))


@sick("unadapted")
def scales_far_apart(rng, seed, size, fix):
    x, y = regression(rng, 100, (3, 5, 8)[size])
    x *= np.geomspace(1e-3, 1e3, x.shape[1])
    warmup = 19 if fix is None else 2000
    return nuts(linear(x, y, prior=1000), seed, warmup=warmup, draws=400)


@sick("unadapted")
def a_hurried_hierarchy(rng, seed, size, fix):
    count = (20, 200, 1500)[size]
    y = rng.normal(rng.normal(5, 1, (count, 1)), 0.3, (count, 10))

    def model():
        level = effects(
            "level",
            sample("mu", dist.Normal(0, 9)),
            sample("tau", dist.HalfNormal(3)),
            count,
            False,
        )
        sample("y", dist.Normal(level[:, None], sample("sigma", dist.HalfNormal())), obs=y)

    return nuts(model, seed, warmup=8 if fix is None else 1000, draws=400 if fix is None else 1000)


@sick("unadapted")
def untuned_metropolis(rng, seed, size, fix):
    y = rng.normal(0.3, 0.2, (500, 2000, 8000)[size])

    def build(pm):
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=y)

    tune, draws = (0, 2000) if fix is None else (3000, 5000)
    return pymc(build, seed, step="Metropolis", tune=tune, draws=draws)


@sick("unadapted")
def a_fixed_tiny_step(rng, seed, size, fix):
    fixed = {"adapt_step_size": False, "adapt_mass_matrix": False, "step_size": 2e-5}
    model = linear(*regression(rng, 50, (2, 4, 8)[size]))
    return nuts(model, seed, warmup=500, draws=400, **(fixed if fix is None else {}))


# Heavy tails. The remedy samples a light-tailed variable, and transforms it.


def student(name, freedom, count, fix, scale=1.0):
    if fix is None:
        return sample(name, dist.StudentT(freedom, 0, scale).expand([count]))
    if fix is not True and "Reparameterise" not in fix.next_step:
        return sample(name, dist.Normal(0, scale).expand([count]))
    precision = sample(f"{name}_precision", dist.Gamma(freedom / 2, freedom / 2).expand([count]))
    z = sample(f"{name}_z", dist.Normal().expand([count]))
    return deterministic(name, scale * z / jnp.sqrt(precision))


@sick("heavy_tails", "x")
def student_prior(rng, seed, size, fix):
    return nuts(lambda: student("x", 1.2, (2, 6, 20)[size], fix), seed, **careful(fix))


@sick("heavy_tails", "beta")
def separated_logistic(rng, seed, size, fix):
    x = rng.normal(size=(20, 40, 80)[size])

    def model():
        logits = sample("a", dist.Normal()) + student("beta", 1.0, 1, fix, 2.5) * x
        sample("y", dist.Bernoulli(logits=logits), obs=(x > 0).astype(int))

    return nuts(model, seed, **careful(fix))


@sick("heavy_tails", "location")
def cauchy_by_metropolis(rng, seed, size, fix):
    def build(pm):
        if fix is None:
            pm.Cauchy("location", 0, 1)
        else:
            pm.Deterministic("location", pm.math.tan(pm.Uniform("u", -np.pi / 2, np.pi / 2)))
        pm.Normal("other")

    return pymc(build, seed, step="Metropolis", draws=(3000, 5000, 8000)[size])


@sick("heavy_tails", "effect")
def empty_cells(rng, seed, size, fix):
    count = (5, 12, 40)[size]
    group = rng.integers(0, count - 3, 10 * count)
    y = rng.normal(size=count)[group] + rng.normal(size=len(group))

    def model():
        seen = sample("seen", dist.Cauchy().expand([count - 3]))
        student("effect", 1.0, 3, fix)
        sample("y", dist.Normal(seen[group], sample("sigma", dist.HalfNormal(2))), obs=y)

    return nuts(model, seed, **careful(fix))


@sick("heavy_tails", "x")
def lorentzian_walkers(rng, seed, size, fix):
    width = (2, 3, 4)[size]

    def density(p):
        # In the variable asinh(x), Cauchy's density is 1 / cosh.
        return -(np.log1p(p**2) if fix is None else np.logaddexp(p, -p)).sum(axis=1)

    steps = 6000 if fix is None else 12_000
    return ensemble(density, rng.normal(size=(16, width)), seed, steps=steps, burn=1000)


@sick("heavy_tails", "threshold")
def one_sided_bound(rng, seed, size, fix):
    lower = rng.normal(size=(3, 10, 30)[size]) - 3

    def model():
        threshold = student("threshold", 1.0, 1, fix)
        noise = sample("noise", dist.LogNormal(0, 0.3))
        factor("censored", -jnp.logaddexp(0, (lower - threshold) / noise).sum())

    return nuts(model, seed, **careful(fix))


# Divergences with none of those causes. The remedy is smaller steps, or a declared bound.


@sick("divergences")
def an_undeclared_bound(rng, seed, size, fix):
    y = rng.normal(0.05, 1, (10, 30, 100)[size])

    def model():
        rate = sample("rate", dist.Normal() if fix is None else dist.HalfNormal())
        factor("wall", jnp.where(rate > 0, 0, -jnp.inf))
        sample("y", dist.Normal(rate, sample("sigma", dist.LogNormal(0, 0.5))), obs=y)

    return nuts(model, seed, **careful(fix))


@sick("divergences")
def a_steep_side(rng, seed, size, fix):
    exposure = rng.uniform(5, 20, (2, 5, 10)[size])

    def model():
        log_rate = sample("log_rate", dist.Normal(0, 5).expand([len(exposure)]))
        sample("y", dist.Poisson(exposure * jnp.exp(log_rate)), obs=np.zeros(len(exposure)))

    return nuts(model, seed, target_accept_prob=0.7 if fix is None else 0.99)


@sick("divergences")
def a_bend(rng, seed, size, fix):
    def model():
        x = sample("x", dist.Normal())
        sample("y", dist.Normal((0.6, 0.8, 1.0)[size] * x**2, 0.4))

    return nuts(model, seed, draws=3000, target_accept_prob=0.7 if fix is None else 0.99)


@sick("divergences")
def a_uniform_maximum(rng, seed, size, fix):
    y = rng.uniform(0, 0.1, (4, 8, 16)[size])

    def model():
        if fix is None:
            top = sample("top", dist.LogNormal(0, 2))
        else:
            top = deterministic("top", y.max() + sample("excess", dist.LogNormal(-3, 2)))
        factor("y", jnp.where(top > y.max(), -len(y) * jnp.log(top), -jnp.inf))
        sample("nuisance", dist.Normal().expand([3]))

    return nuts(model, seed, draws=2000, **careful(fix))


@sick("divergences")
def noncentred_with_long_steps(rng, seed, size, fix):
    error = rng.uniform(8, 18, (6, 8, 12)[size])
    y = rng.normal(5, np.hypot(6, error))

    def model():
        mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(10))
        sample("y", dist.Normal(effects("theta", mu, tau, len(y), True), error), obs=y)

    return nuts(model, seed, draws=1500, target_accept_prob=0.65 if fix is None else 0.99)


@sick("divergences")
def a_saturating_curve(rng, seed, size, fix):
    dose = np.geomspace(0.1, 3, (5, 8, 12)[size])
    y = dose / (1 + dose) + rng.normal(0, 0.15, len(dose))

    def build(pm):
        top, half = pm.HalfNormal("top", 2), pm.LogNormal("half", 0, 1)
        pm.Normal("y", top * dose / (half + dose), pm.HalfNormal("sigma", 0.5), observed=y)

    return pymc(build, seed, draws=2000, target_accept=0.6 if fix is None else 0.99)


# Burn-in that was left in. The remedy discards as advised, from a longer run if that is advised.


def after_discarding(sampler, steps, fix):
    if fix is None:
        return sampler(steps)
    cut = fix.discard or 0
    run = sampler(max(steps, cut + (fix.draws_needed or 0)))
    return run.isel(step=slice(cut, None), draw=slice(cut, None), missing_dims="ignore")


@sick("warmup")
def walkers_from_afar(rng, seed, size, fix):
    density, starts = line_density(rng), rng.normal([-20, 5, 2], 0.1, (24, 3))
    names = ["b", "m", "log_s"]
    steps = (3000, 8000, 20_000)[size]
    return after_discarding(
        lambda n: ensemble(density, starts, seed, steps=n, names=names), steps, fix
    )


@sick("warmup")
def walkers_from_the_prior(rng, seed, size, fix):
    starts, centre = rng.uniform(-50, 50, (20, 4)), rng.normal(size=4)

    def density(p):
        return -(((p - centre) / [0.1, 0.3, 1, 0.5]) ** 2).sum(axis=1) / 2

    steps = (4000, 9000, 20_000)[size]
    return after_discarding(lambda n: ensemble(density, starts, seed, steps=n), steps, fix)


@sick("warmup")
def metropolis_from_zero(rng, seed, size, fix):
    y = rng.normal(60, 3, 30)

    def build(pm):
        pm.Normal("y", pm.Normal("mu", 0, 100), pm.LogNormal("sigma", 1, 1), observed=y)

    steps = (3000, 6000, 15_000)[size]
    return after_discarding(
        lambda n: pymc(build, seed, step="Metropolis", tune=0, draws=n), steps, fix
    )


@sick("warmup")
def slices_without_tuning(rng, seed, size, fix):
    x = rng.normal(2, 1, 80)
    y = 40 - 15 * x + rng.normal(size=80)

    def build(pm):
        mean = pm.Normal("a", 0, 100) + pm.Normal("b", 0, 100) * x
        pm.Normal("y", mean, pm.HalfNormal("sigma", 3), observed=y)

    steps = (1000, 2000, 5000)[size]
    return after_discarding(lambda n: pymc(build, seed, step="Slice", tune=0, draws=n), steps, fix)


# Slow mixing. The remedy runs as long as advised.


@sick("slow_mixing")
def short_metropolis(rng, seed, size, fix):
    x, y = regression(rng, 80, (2, 3, 5)[size])
    x += 1

    def build(pm):
        mean = pm.Normal("a", 0, 5) + x @ pm.Normal("b", 0, 5, shape=x.shape[1])
        pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=y)

    return pymc(build, seed, step="Metropolis", tune=2000, draws=longer(fix, 1000))


@sick("slow_mixing")
def short_ensemble(rng, seed, size, fix):
    starts = rng.normal([4, -1, -0.3], 0.02, (16, 3))
    steps = longer(fix, (400, 900, 2000)[size])
    return ensemble(line_density(rng), starts, seed, steps=steps, burn=1000)


@sick("slow_mixing")
def too_few_nuts_draws(rng, seed, size, fix):
    count = (10, 100, 1500)[size]
    y = rng.normal(rng.normal(0, 0.7, (count, 1)), 1, (count, 6))

    def model():
        mu, tau = sample("mu", dist.Normal()), sample("tau", dist.HalfNormal())
        sample("y", dist.Normal(effects("level", mu, tau, count, True)[:, None], 1), obs=y)

    return nuts(model, seed, draws=longer(fix, 150), target_accept_prob=0.95)


@sick("slow_mixing")
def correlated_slices(rng, seed, size, fix):
    count = (2, 4, 6)[size]
    covariance = 0.95 + 0.05 * np.eye(count)

    def build(pm):
        pm.MvNormal("x", np.zeros(count), covariance)

    return pymc(build, seed, step="Slice", tune=500, draws=longer(fix, 600))


# Separate modes that no symmetry explains. The remedy is a prior that picks one.


def from_the_prior(fix):
    return {} if fix is None else {"init_strategy": init_to_sample}


@sick("multimodal", "frequency")
def aliased_frequency(rng, seed, size, fix):
    t = np.arange((10, 20, 30)[size])
    y = np.cos(0.9 * t) + rng.normal(0, 0.3, len(t))
    starts = {
        "frequency": jnp.array([0.9, 0.9, 0.9, 5.38, 5.38, 5.38] if fix is None else [0.9] * 6)
    }

    def model():
        frequency = sample(
            "frequency", dist.Normal(3, 3) if fix is None else dist.Normal(0.9, 0.03)
        )
        sample("y", dist.Normal(jnp.cos(frequency * t), 0.3), obs=y)

    return nuts(model, seed, chains=6, starts=starts, step_size=0.01)


@sick("multimodal", "place")
def two_ranges(rng, seed, size, fix):
    y = rng.normal(2, 0.3, (5, 20, 80)[size])

    def model():
        place = sample("place", dist.Normal(0.5, 3) if fix is None else dist.Normal(2.5, 0.3))
        sample(
            "y", dist.Normal(jnp.abs(place - 0.4), sample("sigma", dist.LogNormal(-1, 0.2))), obs=y
        )

    return nuts(model, seed, chains=8, **from_the_prior(fix))


@sick("multimodal", "centre")
def robust_fit_to_two_clumps(rng, seed, size, fix):
    y = rng.normal(np.repeat([-1.0, 1.8], (8, 16, 30)[size]), 0.1)

    def model():
        centre = sample("centre", dist.Normal(0, 3) if fix is None else dist.Normal(1.8, 0.1))
        sample("y", dist.Cauchy(centre, 0.1), obs=y)

    return nuts(model, seed, chains=8, **careful(fix))


@sick("multimodal", "root")
def a_cubic(rng, seed, size, fix):
    y = rng.normal(0.2, 0.3, (20, 60, 200)[size])

    def model():
        root = sample("root", dist.Normal(0, 2) if fix is None else dist.Normal(2, 0.1))
        mean = (root + 1.2) * (root - 0.3) * (root - 1.9) + sample("shift", dist.Normal(0, 0.1))
        sample("y", dist.Normal(mean, 0.3), obs=y)

    return nuts(model, seed, chains=8, **from_the_prior(fix))
