"""Write inputs.npz: the sets of chains, each (chain, draw), that the peers were run on."""

from pathlib import Path

import numpy as np
from scipy.signal import lfilter

rng = np.random.default_rng(2021)


def ar1(phi, chains=4, draws=400):
    return lfilter([1], [1, -phi], rng.normal(size=(chains, draws + 500)))[:, 500:]


sets = {
    "independent": ar1(0),
    "autocorrelated": ar1(0.9),
    "antithetic": ar1(-0.6),
    "shifted": ar1(0.3) + np.array([[0], [0], [0], [1.5]]),
    "unequal_scales": ar1(0.2) * np.array([[1], [1], [3], [0.5]]),
    "heavy_tails": rng.standard_cauchy((4, 400)),
    "discrete": rng.poisson(4, (4, 400)).astype(float),
    "odd_length": ar1(0.5, draws=333),
    "skewed": np.exp(ar1(0.6, chains=6, draws=200)),
    "random_walk": rng.normal(size=(2, 150)).cumsum(axis=1),
    "repeats": np.repeat(ar1(0.3, draws=100), 4, axis=1),
    # The peers and we part ways on these.
    "one_chain": ar1(0.5, chains=1, draws=1001),
    "binary": (rng.random((4, 400)) < 0.3).astype(float),
    "eight_draws": ar1(0, draws=8),
    "constant": np.full((4, 100), 2.5),
    "one_draw": rng.normal(size=(64, 1)),
}
np.savez_compressed(Path(__file__).with_name("inputs.npz"), **sets)
