"""Sick models from applied fields. The rules were tuned on these too.

A model takes the same arguments as those in `sick`. The labels are model-labelled.
"""

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from numpyro import deterministic, factor, sample
from numpyro import distributions as dist
from numpyro.infer import init_to_median

from benchmarks.zoo.samplers import ensemble, nuts, pymc
from benchmarks.zoo.sick import after_discarding, careful, effects, longer, turned

APPLIED_SICK = {}


def sick(kind, *culprits):
    def register(model):
        APPLIED_SICK[model.__name__] = (kind, culprits, model)
        return model

    return register


def expit(x):
    return 1 / (1 + np.exp(-x))


def recursion(weight, inputs, first=0.0):
    """The series h[t] = weight * h[t - 1] + inputs[t]."""
    return jax.lax.scan(lambda h, x: (weight * h + x,) * 2, first, inputs)[1]


def garch_returns(rng, days, omega, alpha, beta):
    returns, variance = np.empty(days), 1.0
    for day in range(days):
        returns[day] = rng.normal(0, np.sqrt(variance))
        variance = omega + alpha * returns[day] ** 2 + beta * variance
    return returns


def garch(returns, omega, alpha, beta):
    variance = recursion(beta, omega + alpha * returns[:-1] ** 2, 1.0)
    sample("y", dist.Normal(0, jnp.sqrt(variance)), obs=returns[1:])


def oral_dose(t, absorption, clearance, volume, exp=np.exp):
    """The concentration in one compartment after 100 mg by mouth."""
    elimination = clearance / volume
    shape = exp(-elimination * t) - exp(-absorption * t)
    return 100 / volume * absorption / (absorption - elimination) * shape


# Funnels


@sick("funnel", "sd_frailty")
def hospital_frailties(rng, seed, size, fix):
    count = (12, 80, 1500)[size]
    hospital, treated = np.repeat(np.arange(count), 4), np.tile([0, 1], 2 * count)
    time = rng.exponential(np.exp(0.5 + 0.4 * treated + rng.normal(0, 0.08, count)[hospital]))
    died, time = time < 2, np.minimum(time, 2)

    def model():
        sd = sample("sd_frailty", dist.HalfNormal(0.5))
        hazard = sample("baseline", dist.Normal(0, 2)) + sample("drug", dist.Normal()) * treated
        hazard += effects("frailty", 0, sd, count, fix is not None)[hospital]
        factor("y", (died * hazard - time * jnp.exp(hazard)).sum())

    return nuts(model, seed, **careful(fix))


@sick("funnel", "sd_wiggle")
def a_spline_on_a_straight_line(rng, seed, size, fix):
    ozone, knots = rng.uniform(-1, 1, 120), np.linspace(-1, 1, (12, 20, 30)[size])
    basis = np.exp(-(((ozone[:, None] - knots) / (knots[1] - knots[0])) ** 2))
    line = np.column_stack([np.ones(120), ozone])
    basis -= line @ np.linalg.lstsq(line, basis)[0]
    admissions = rng.poisson(np.exp(1.5 + 0.3 * ozone))

    def build(pm):
        sd = pm.Exponential("sd_wiggle", 2)
        if fix is None:
            wiggle = pm.Normal("wiggle", 0, sd, shape=len(knots))
        else:
            wiggle = sd * pm.Normal("z", shape=len(knots))
        trend = pm.Normal("base", 0, 3) + pm.Normal("slope") * ozone
        pm.Poisson("y", pm.math.exp(trend + basis @ wiggle), observed=admissions)

    return pymc(build, seed, target_accept=0.8 if fix is None else 0.97)


@sick("funnel", "sd_referee")
def referees_who_do_not_differ(rng, seed, size, fix):
    referees, games = (10, 25, 60)[size], 600
    home = rng.integers(0, 16, games)
    away, referee = (home + rng.integers(1, 16, games)) % 16, rng.integers(0, referees, games)
    strength = rng.normal(0, 6, 16)
    margin = rng.normal(3 + strength[home] - strength[away], 11)

    def model():
        team = sample("team", dist.ZeroSumNormal(sample("sd_team", dist.HalfNormal(10)), (16,)))
        sd = sample("sd_referee", dist.HalfNormal(2))
        edge = effects("edge", sample("home", dist.Normal(0, 5)), sd, referees, fix is not None)
        mean = edge[referee] + team[home] - team[away]
        sample("y", dist.Normal(mean, sample("sigma", dist.HalfNormal(20))), obs=margin)

    return nuts(model, seed, **careful(fix))


# Ridges


@sick("unidentified", "age", "period", "cohort")
def age_period_cohort(rng, seed, size, fix):
    ages, periods = (4, 6, 9)[size], (4, 5, 7)[size]
    a, p = (one.ravel() for one in np.indices((ages, periods)))
    c = p - a + ages - 1
    log_rate = rng.normal(-1 + 0.3 * a - 0.1 * p + rng.normal(0, 0.1, c.max() + 1)[c], 0.05)

    def levels(name, count):
        return jnp.pad(sample(name, dist.Normal(0, 100).expand([count])), (1, 0))

    def model():
        # The remedy also holds a second cohort at zero, which removes the shared linear trend.
        cohort = jnp.pad(levels("cohort", c.max() - (fix is not None)), (0, 1))
        mean = levels("age", ages - 1)[a] + levels("period", periods - 1)[p]
        mean += sample("base", dist.Normal(0, 100)) + cohort[(c - ages + 1) % (c.max() + 1)]
        sample("y", dist.Normal(mean, 0.05), obs=log_rate)

    return nuts(model, seed, draws=600 if fix is None else 3000)


@sick("unidentified", "bioavailability", "clearance", "volume")
def bioavailability_from_oral_doses(rng, seed, size, fix):
    t = np.tile([0.25, 0.5, 1, 2, 4, 6, 8, 12, 24], (6, 15, 40)[size])
    y = rng.lognormal(np.log(0.6 * oral_dose(t, 1.5, 4, 35)), 0.06)

    def model():
        absorbed = sample("bioavailability", dist.LogNormal(0, 5)) if fix is None else 1
        clearance = sample("clearance", dist.LogNormal(1, 5))
        volume = sample("volume", dist.LogNormal(3, 5))
        excess, elimination = sample("absorption_excess", dist.LogNormal()), clearance / volume
        peak = 100 * absorbed / volume * (1 + elimination / excess)
        log_curve = jnp.log(-peak * jnp.expm1(-excess * t)) - elimination * t
        sample("y", dist.LogNormal(log_curve, sample("cv", dist.HalfNormal(0.3))), obs=y)

    return nuts(model, seed, draws=500 if fix is None else 1500)


@sick("unidentified", "occupancy", "detection")
def occupancy_from_one_visit(rng, seed, size, fix):
    sites = (3000, 10_000, 30_000)[size]
    seen = rng.binomial(sites, 0.6 * 0.3)
    # The remedy is a second visit to the sites where the species was seen.
    again, revisited = (0, 0) if fix is None else (rng.binomial(seen, 0.3), seen)

    def build(pm):
        occupancy, detection = pm.Beta("occupancy", 1, 1), pm.Beta("detection", 1, 1)
        pm.Binomial("y", sites, occupancy * detection, observed=seen)
        if revisited:
            pm.Binomial("second", revisited, detection, observed=again)

    return pymc(build, seed, step="Slice", draws=2000 if fix is None else 6000)


# Switched labels. The remedy sorts the components of each draw.


def relabelled(run, key, **axes):
    """Order each variable's component axes by `key`, which has a value for each component."""
    posterior, order = run["posterior"].to_dataset(), np.argsort(key, axis=-1)
    for name, along in axes.items():
        values = posterior[name].to_numpy()
        for axis in along:
            others = [k for k in range(2, values.ndim) if k != axis + 2]
            values = np.take_along_axis(values, np.expand_dims(order, others), axis + 2)
        posterior[name] = xr.Variable(posterior[name].dims, values)
    run["posterior"] = posterior
    return run


@sick("label_switching", "share", "endorse")
def latent_classes_of_symptoms(rng, seed, size, fix):
    items = (8, 10, 14)[size]
    profiles = np.array([[0.1] * items, [0.9, 0.1] * (items // 2), [0.9] * items])
    answers = rng.random((400, items)) < profiles[rng.choice(3, 400, p=[0.5, 0.3, 0.2])]
    patterns, counts = np.unique(answers.astype(float), axis=0, return_counts=True)

    def build(pm):
        share = pm.Dirichlet("share", np.full(3, 5.0))
        p = pm.Beta("endorse", 2, 2, shape=(3, items))
        each = patterns @ pm.math.log(p).T + (1 - patterns) @ pm.math.log(1 - p).T
        pm.Potential("y", counts @ pm.math.log(pm.math.exp(each) @ share))

    run = pymc(build, seed, tune=600)
    if fix is None:
        return run
    return relabelled(run, run["posterior"]["endorse"].values.mean(-1), share=[0], endorse=[0])


@sick("label_switching", "volatility", "stay", "drift")
def market_regimes(rng, seed, size, fix):
    days, state = (200, 300, 500)[size], [0]
    for _ in range(days - 1):
        state.append(state[-1] ^ (rng.random() < (0.04, 0.1)[state[-1]]))
    returns = rng.normal(np.array([0.1, -0.3])[state], np.array([0.6, 2.5])[state])

    def model():
        stay = sample("stay", dist.Beta(8, 2).expand([2]))
        drift = sample("drift", dist.Normal(0, 0.5).expand([2]))
        volatility = sample("volatility", dist.LogNormal(0, 0.7).expand([2]))
        likelihood = jnp.exp(dist.Normal(drift, volatility).log_prob(returns[:, None])) + 1e-15

        def forward(belief, today):
            joint = (belief * stay + (belief * (1 - stay))[::-1]) * today
            return joint / joint.sum(), joint.sum()

        factor("y", jnp.log(jax.lax.scan(forward, jnp.full(2, 0.5), likelihood)[1]).sum())

    run = nuts(model, seed, chains=6, warmup=400, draws=600)
    if fix is None:
        return run
    key = run["posterior"]["volatility"].values
    return relabelled(run, key, volatility=[0], stay=[0], drift=[0])


@sick("label_switching", "allele", "ancestry")
def two_ancestral_populations(rng, seed, size, fix):
    loci, ancestry = (60, 200, 1000)[size], rng.beta(0.6, 0.4, 24)
    ancestry[:4], ancestry[4:12] = 0.03, 0.97
    genotypes = rng.binomial(2, np.c_[ancestry, 1 - ancestry] @ rng.beta(0.7, 0.7, (2, loci)))

    def model():
        allele = sample("allele", dist.Beta(1, 1).expand([2, loci]))
        shares = sample("ancestry", dist.Dirichlet(np.ones(2)).expand([24]))
        p = shares[:, :1] * allele[0] + shares[:, 1:] * allele[1]
        factor("y", (genotypes * jnp.log(p) + (2 - genotypes) * jnp.log1p(-p)).sum())

    run = nuts(model, seed, chains=6, warmup=300, draws=500 if fix is None else 1500)
    if fix is None:
        return run
    key = run["posterior"]["ancestry"].values[:, :, :4].mean(2)
    return relabelled(run, key, allele=[0], ancestry=[1])


# Flipped signs


@sick("sign_flip", "impact")
def a_microlensing_event(rng, seed, size, fix):
    t = np.linspace(-40, 40, (60, 150, 400)[size])

    def magnification(impact, peak, crossing):
        square = impact**2 + ((t - peak) / crossing) ** 2
        return (square + 2) / np.sqrt(square * (square + 4))

    flux = rng.normal(magnification(0.3, 2, 18), 0.05)

    def density(p):
        inside = (np.abs(p[:, 0]) < 2) & (p[:, 2] > 1) & ((p[:, 0] > 0) | (fix is None))
        squares = ((flux - magnification(*p.T[..., None])) ** 2).sum(axis=1)
        return np.where(inside, -squares / (2 * 0.05**2), -np.inf)

    starts = rng.uniform([-0.6 if fix is None else 0.1, 0, 14], [0.6, 4, 22], (24, 3))
    names = ["impact", "peak_time", "crossing_time"]
    return ensemble(density, starts, seed, steps=8000, burn=2000, names=names)


@sick("sign_flip", "genetic_path", "unique_path")
def twin_path_coefficients(rng, seed, size, fix):
    pairs = (150, 400, 1000)[size]
    kinship = np.repeat([1.0, 0.5], pairs)
    # A pair's sum and difference are independent.
    total = rng.normal(1, np.sqrt(2 * (0.6 * (1 + kinship) + 0.4)))
    difference = rng.normal(0, np.sqrt(2 * (0.6 * (1 - kinship) + 0.4)))

    def build(pm):
        path = pm.Normal if fix is None else pm.HalfNormal
        a, e = path("genetic_path", sigma=1), path("unique_path", sigma=1)
        pm.Deterministic("heritability", a**2 / (a**2 + e**2))
        spread = pm.math.sqrt(2 * (a**2 * (1 + kinship) + e**2))
        pm.Normal("total", 2 * pm.Normal("mean"), spread, observed=total)
        spread = pm.math.sqrt(2 * (a**2 * (1 - kinship) + e**2))
        pm.Normal("difference", 0, spread, observed=difference)

    return pymc(build, seed)


@sick("sign_flip", "sensitivity", "index")
def lee_carter_mortality(rng, seed, size, fix):
    ages, years = (6, 18, 60)[size], (15, 30, 50)[size]
    level, trend = np.linspace(2.5, 4, ages)[:, None], np.linspace(1.6, -1.6, years)
    deaths = rng.poisson(np.exp(level + rng.uniform(0.1, 0.3, (ages, 1)) * trend))

    def model():
        base = sample("base", dist.Normal(3, 2).expand([ages]))
        sensitivity = sample("sensitivity", dist.Normal(0, 0.25).expand([ages]))
        index = sample("index", dist.ZeroSumNormal(1.0, (years,)))
        sample("y", dist.Poisson(jnp.exp(base[:, None] + sensitivity[:, None] * index)), obs=deaths)

    run = nuts(model, seed, chains=6, draws=1000 if fix is None else 2000)
    if fix is None:
        return run
    run["posterior/mean_sensitivity"] = run["posterior"]["sensitivity"].mean("sensitivity_dim_0")
    return turned(run, "mean_sensitivity", "sensitivity", "index")


# Samplers that never adapted


@sick("unadapted")
def house_prices_without_a_mass_matrix(rng, seed, size, fix):
    n = (80, 200, 500)[size]
    area, garden, garage = rng.normal(0, 500, n), rng.normal(0, 4000, n), rng.choice([-0.5, 0.5], n)
    price = rng.normal(5 + 0.002 * area + 0.0001 * garden + 0.4 * garage, 0.8)

    def model():
        mean = sample("base", dist.Normal(0, 10)) + sample("per_area", dist.Normal()) * area
        mean += sample("per_garden", dist.Normal()) * garden
        mean += sample("garage", dist.Normal(0, 2)) * garage
        sample("y", dist.Normal(mean, sample("sigma", dist.HalfNormal(2))), obs=price)

    return nuts(model, seed, warmup=500, draws=500, adapt_mass_matrix=fix is not None)


@sick("unadapted")
def river_flows_with_unit_proposals(rng, seed, size, fix):
    upstream = rng.normal(size=(30, 60, 120)[size])
    flow = rng.normal(20_000 + 3000 * upstream, 4000)

    def build(pm):
        mean = pm.Normal("typical", 20_000, 10_000) + pm.Normal("gain", 3000, 5000) * upstream
        pm.Normal("y", mean, 4000, observed=flow)

    tune, draws = (0, 4000) if fix is None else (4000, 6000)
    return pymc(build, seed, step="Metropolis", tune=tune, draws=draws)


@sick("unadapted")
def an_exam_with_two_warmup_steps(rng, seed, size, fix):
    pupils = (200, 500, 1500)[size]
    right = rng.random((pupils, 12)) < expit(rng.normal(size=(pupils, 1)) - rng.normal(size=12))

    def model():
        ability = sample("ability", dist.Normal().expand([pupils]))
        difficulty = sample("difficulty", dist.Normal(0, 2).expand([12]))
        sample("y", dist.Bernoulli(logits=ability[:, None] - difficulty), obs=right.astype(int))

    return nuts(model, seed, warmup=2 if fix is None else 600, draws=500 if fix is None else 1000)


# Heavy tails. The remedy samples a light-tailed variable, and transforms it.


def cauchy(name, scale, count, fix):
    if fix is None:
        return sample(name, dist.Cauchy(0, scale).expand([count]))
    if "Reparameterise" not in fix.next_step:
        return sample(name, dist.Normal(0, 2 * scale).expand([count]))
    # The inverse hyperbolic sine of a Cauchy variable has the density 1 / cosh.
    u = sample(f"{name}_asinh", dist.ImproperUniform(dist.constraints.real, (), (count,)))
    factor(f"{name}_prior", -jnp.logaddexp(u, -u).sum())
    return deterministic(name, scale * jnp.sinh(u))


@sick("heavy_tails", "missing_error")
def gaps_in_a_wild_sensor(rng, seed, size, fix):
    temperature = rng.normal(size=150)
    reading = 2 + 0.7 * temperature + 0.3 * rng.standard_cauchy(150)

    def model():
        mean = sample("offset", dist.Normal(0, 5)) + sample("gain", dist.Normal()) * temperature
        sample("y", dist.Cauchy(mean, 0.3), obs=reading)
        cauchy("missing_error", 0.3, (4, 10, 25)[size], fix)

    return nuts(model, seed, **careful(fix))


@sick("heavy_tails", "distance")
def distances_from_poor_parallaxes(rng, seed, size, fix):
    parallax = rng.uniform(0.1, 0.5, (2, 3, 4)[size])

    def density(p):
        distance = np.abs(p) if fix is None else np.exp(p)
        each = -(((parallax - 1 / distance) / 0.5) ** 2) / 2 - 2 * np.log1p(distance)
        if fix is None:
            return np.where((p > 0).all(axis=1), each.sum(axis=1), -np.inf)
        return (each + p).sum(axis=1)

    starts = rng.uniform(1, 3, (20, len(parallax)))
    run = ensemble(density, starts, seed, steps=8000 if fix is None else 15_000, burn=1500)
    return xr.DataTree(run.to_dataset().rename(x="distance" if fix is None else "log_distance"))


@sick("heavy_tails", "next_loss")
def operational_losses(rng, seed, size, fix):
    counts = rng.poisson(6, 12)

    def build(pm):
        pm.Poisson("y", pm.Gamma("events_a_year", 2, 0.3), observed=counts)
        shape = (2, 3, 5)[size]
        if fix is None:
            pm.StudentT("next_loss", nu=1.1, mu=0, sigma=2, shape=shape)
        else:
            precision = pm.Gamma("precision", 0.55, 0.55, shape=shape)
            pm.Deterministic("next_loss", 2 * pm.Normal("z", shape=shape) / pm.math.sqrt(precision))

    return pymc(build, seed, target_accept=0.8 if fix is None else 0.97)


# Divergences with none of those causes. The remedy is smaller steps, or a declared bound.


@sick("divergences")
def garch_kept_stationary_by_rejection(rng, seed, size, fix):
    returns = garch_returns(rng, (300, 400, 600)[size], 0.1, 0.4, 0.58)

    def model():
        omega, alpha = sample("omega", dist.LogNormal(-2, 0.7)), sample("alpha", dist.Beta(2, 3))
        if fix is None:
            beta = sample("beta", dist.Beta(3, 2))
            factor("stationary", jnp.where(alpha + beta < 1, 0, -jnp.inf))
        else:
            beta = deterministic("beta", (1 - alpha) * sample("share", dist.Beta(3, 1)))
        garch(returns, omega, alpha, beta)

    starts = {"omega": -2 + 0.1 * rng.normal(size=4), "alpha": -1 + 0.1 * rng.normal(size=4)}
    starts["beta" if fix is None else "share"] = 0.1 * rng.normal(size=4)
    return nuts(model, seed, draws=1500, starts=starts, **careful(fix))


@sick("divergences")
def heat_records_with_an_upper_end(rng, seed, size, fix):
    years = (25, 35, 50)[size]
    hottest = (1 - rng.exponential(size=years) ** 0.4) / 0.4

    def model():
        place, scale = sample("place", dist.Normal(0, 2)), sample("scale", dist.LogNormal(0, 0.5))
        # The generalised extreme value distribution ends at place + scale / bend.
        if fix is None:
            bend = sample("bend", dist.Uniform(0.02, 0.8))
        else:
            end = jnp.maximum(hottest.max(), place) + sample("headroom", dist.LogNormal(-1, 1))
            bend = deterministic("bend", scale / (end - place))
        t = jnp.log1p(-bend * (hottest - place) / scale)
        factor("y", ((1 / bend - 1) * t - jnp.exp(t / bend) - jnp.log(scale)).sum())

    return nuts(model, seed, draws=1500, **careful(fix))


@sick("divergences")
def a_small_toxicity_study(rng, seed, size, fix):
    log_dose = np.linspace(-1.5, 1.5, (3, 4, 5)[size])
    dead = rng.binomial(3, expit(2.5 * (log_dose - 1)))

    def build(pm):
        logit = pm.LogNormal("hill", 1, 0.8) * (log_dose - pm.Normal("log_ld50", 0, 2))
        pm.Binomial("y", 3, logit_p=logit, observed=dead)

    return pymc(build, seed, draws=3000, target_accept=0.7 if fix is None else 0.99)


# Burn-in that was left in. The remedy discards as advised, from a longer run if that is advised.


@sick("warmup")
def supernovae_from_a_bad_guess(rng, seed, size, fix):
    redshift, stretch, colour = rng.uniform(0.02, 0.4, 120), *rng.normal(0, [[1], [0.1]], (2, 120))
    design = np.column_stack([np.ones(120), 1.086 * redshift, -stretch, colour])
    residual = rng.normal(design @ [-19.3, 1.55, 0.14, 3.1], 0.12)

    def density(p):
        squares = ((residual - p[:, :4] @ design.T) ** 2).sum(axis=1)
        return -120 * p[:, 4] - squares * np.exp(-2 * p[:, 4]) / 2 - (p**2).sum(axis=1) / 1800

    starts = rng.normal([-17, 1, 0, 2, 1], 0.05, (32, 5))
    names = ["magnitude", "acceleration", "stretch", "colour", "log_scatter"]
    steps = (9000, 12_000, 16_000)[size]
    return after_discarding(
        lambda n: ensemble(density, starts, seed, steps=n, names=names), steps, fix
    )


@sick("warmup")
def blood_pressure_from_zero(rng, seed, size, fix):
    arms = {"placebo": 148, "low_dose": 141, "high_dose": 136}
    pressure = {name: rng.normal(mean, 12, 200) for name, mean in arms.items()}

    def build(pm):
        for name, readings in pressure.items():
            pm.Normal(f"y_{name}", pm.Normal(name, 0, 300), 12, observed=readings)

    steps = (3000, 5000, 9000)[size]
    return after_discarding(
        lambda n: pymc(build, seed, step="Metropolis", tune=0, draws=n), steps, fix
    )


@sick("warmup")
def crop_yields_with_a_reused_step(rng, seed, size, fix):
    width = (2, 4, 8)[size]
    inputs = rng.normal(size=(400, width))
    harvest = rng.normal(8 + inputs @ rng.normal(0, 0.5, width), 1)

    def model():
        mean = sample("base", dist.Normal(0, 50))
        mean += inputs @ sample("response", dist.Normal(0, 10).expand([width]))
        sample("y", dist.Normal(mean, sample("sigma", dist.LogNormal(0, 2))), obs=harvest)

    # The step suits the posterior, whose scales are all near 0.05. The starts are far from it.
    starts = {
        "base": rng.normal(-20, 3, 4),
        "response": rng.normal(0, 3, (4, width)),
        "sigma": np.full(4, 3.5),
    }
    fixed = {"adapt_step_size": False, "adapt_mass_matrix": False, "step_size": 0.025}
    return after_discarding(
        lambda n: nuts(model, seed, warmup=0, draws=n, starts=starts, **fixed), 1500, fix
    )


# Slow mixing. The remedy runs as long as advised.


@sick("slow_mixing")
def a_short_stochastic_volatility_run(rng, seed, size, fix):
    days = (150, 400, 1200)[size]
    returns = rng.normal(0, np.exp(np.asarray(recursion(0.9, rng.normal(0, 0.35, days))) / 2))

    def model():
        persistence = sample("persistence", dist.Beta(20, 3))
        shocks = sample("shock", dist.Normal().expand([days]))
        path = recursion(persistence, sample("vol_of_vol", dist.LogNormal(-1, 0.3)) * shocks)
        log_variance = deterministic("log_variance", sample("level", dist.Normal()) + path)
        sample("y", dist.Normal(0, jnp.exp(log_variance / 2)), obs=returns)

    tuning = {"target_accept_prob": 0.97, "init_strategy": init_to_median}
    return nuts(model, seed, draws=longer(fix, 120), **tuning)


@sick("slow_mixing")
def a_short_fit_to_an_emission_line(rng, seed, size, fix):
    wavelength = np.linspace(-1, 1, 100)

    def spectrum(height, centre, width, continuum, tilt, curve):
        line = height * np.exp(-(((wavelength - centre) / width) ** 2) / 2)
        return line + continuum + tilt * wavelength + curve * wavelength**2

    truth = [3, 0.1, 0.12, 1, 0.3, -0.2]
    flux = rng.normal(spectrum(*truth), 0.15)

    def density(p):
        squares = ((flux - spectrum(*p.T[..., None])) ** 2).sum(axis=1)
        return np.where(p[:, 2] > 0, -squares / (2 * 0.15**2), -np.inf)

    names = ["height", "centre", "width", "continuum", "tilt", "curve"]
    starts, steps = rng.normal(truth, 0.003, (24, 6)), longer(fix, (500, 1000, 2000)[size])
    return ensemble(density, starts, seed, steps=steps, burn=1500, names=names)


@sick("slow_mixing")
def a_short_run_on_weekly_cases(rng, seed, size, fix):
    week = np.arange((52, 104, 156)[size])
    angle = 2 * np.pi * week / 52
    terms = np.column_stack([week / week.mean() - 1, np.sin(angle), np.cos(angle)])
    cases = rng.negative_binomial(8, 8 / (8 + np.exp(3 + terms @ [0.2, 0.5, 0.7])))

    def build(pm):
        mean = pm.math.exp(pm.Normal("base", 3, 1) + terms @ pm.Normal("season", shape=3))
        pm.NegativeBinomial("y", mu=mean, alpha=pm.LogNormal("shape", 2, 0.7), observed=cases)

    return pymc(build, seed, step="DEMetropolisZ", tune=5000, draws=longer(fix, 800))


# Separate modes that no symmetry explains. The remedy is a prior that picks one.


@sick("multimodal", "redshift", "brightness")
def a_photometric_redshift(rng, seed, size, fix):
    bands = np.geomspace(0.35, 0.9, (6, 8, 12)[size])

    def fluxes(redshift, brightness):
        rest = np.log(bands / (1 + redshift))
        breaks = 0.3 * expit((rest - np.log(0.12)) / 0.06) + 0.7 * expit(
            (rest - np.log(0.4)) / 0.06
        )
        return brightness * (0.1 + breaks)

    # The one break that is seen may be Balmer's in a near galaxy or Lyman's in a far one.
    flux = rng.normal((fluxes(0.3, 1) + fluxes(3.33, 2.6)) / 2, 0.04)

    def density(p):
        inside = (p[:, 0] > 0) & (p[:, 0] < (6 if fix is None else 1)) & (p[:, 1] > 0)
        p = np.abs(p)
        squares = ((flux - fluxes(p[:, :1], p[:, 1:])) ** 2).sum(axis=1)
        return np.where(inside, -squares / (2 * 0.05**2), -np.inf)

    starts = rng.normal([0.3, 1], 0.02, (20, 2))
    if fix is None:
        starts[12:] = rng.normal([3.33, 2.6], 0.02, (8, 2))
    return ensemble(density, starts, seed, steps=6000, burn=1000, names=["redshift", "brightness"])


@sick("multimodal", "onset", "before", "after")
def one_change_point_for_two_changes(rng, seed, size, fix):
    t = np.linspace(0, 10, (120, 250, 600)[size])
    level = rng.normal(10 + 2.0 * (t > 2.5) + 1.9 * (t > 7) - 1.5 * (abs(t - 5.8) < 1.2), 0.4)

    def model():
        onset = sample("onset", dist.Normal(5, 3) if fix is None else dist.Normal(7, 0.2))
        before, after = sample("before", dist.Normal(10, 5)), sample("after", dist.Normal(10, 5))
        mean = before + (after - before) * jax.nn.sigmoid((t - onset) / 0.15)
        sample("y", dist.Normal(mean, sample("sigma", dist.HalfNormal(2))), obs=level)

    starts = {
        "onset": np.linspace(2, 8, 4) if fix is None else np.full(4, 7.0),
        "before": np.full(4, 10.5),
        "after": np.full(4, 12.5),
        "sigma": np.zeros(4),
    }
    if fix is None:
        starts["onset"] = np.array([2.0, 3.0, 6.8, 7.5])
    return nuts(model, seed, starts=starts, step_size=0.01, target_accept_prob=0.9)


@sick("multimodal", "century")
def a_wiggle_in_the_radiocarbon_curve(rng, seed, size, fix):
    def curve(century, sin):
        return century + 1.6 * sin(1.5 * century) + 0.25 * sin(2.6 * century + 1)

    ages = rng.normal(2.0, 0.25, (25, 40, 80)[size])

    def build(pm):
        century = pm.Normal("century", 2, 3) if fix is None else pm.Normal("century", 3.6, 0.15)
        mean = curve(century, pm.math.sin) + pm.Normal("reservoir", 0, 0.03)
        pm.Normal("y", mean, 0.25, observed=ages)

    starts = (0.5, 1.9, 3.4, 3.9) if fix is None else (3.6,) * 4
    initvals = [{"century": one} for one in starts]
    return pymc(build, seed, initvals=initvals, init="adapt_diag", target_accept=0.9)
