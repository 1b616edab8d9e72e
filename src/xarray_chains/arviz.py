"""Importing this module adds ``.chains`` to ArviZ 0.x's InferenceData.

ArviZ 1.x uses xarray's DataTree, which has the accessor already.
"""

import arviz

from xarray_chains.accessor import Chains

if arviz.__version__.startswith("0."):
    arviz.InferenceData.chains = property(Chains, doc=Chains.__doc__)
