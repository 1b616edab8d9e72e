"""Run a peer on inputs.npz and write its results, unchanged, to a JSON file beside this one.

python freeze.py arviz          # with ArviZ 0.22.0 installed
python freeze.py arviz_stats    # with arviz-stats 1.3.3 or newer
python freeze.py posterior      # with Rscript, and R's posterior 1.6 and jsonlite
"""

import hashlib
import json
import platform
import subprocess
import sys
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
RHAT = ["rank", "z_scale", "folded", "split", "identity"]
ESS = ["bulk", "mean", "identity"]


def attempt(call, *args, **options):
    try:
        return np.asarray(call(*args, **options), float).tolist()
    except (ValueError, IndexError) as error:
        return f"raises {type(error).__name__}"


def arviz(x):
    import arviz as az

    return {
        **{f"rhat {m}": attempt(az.rhat, x, method=m) for m in RHAT},
        **{f"ess {m}": attempt(az.ess, x, method=m) for m in [*ESS, "tail"]},
        "ess tail 0.2": attempt(az.ess, x, method="tail", prob=0.2),
        "mcse mean": attempt(az.mcse, x),
    }


def arviz_stats(x):
    from arviz_stats.base import array_stats as az

    groups = np.arange(len(x)) % 2
    return {
        **{f"rhat {m}": attempt(az.rhat, x, method=m) for m in RHAT},
        **{f"rhat_nested {m}": attempt(az.rhat_nested, x, groups, method=m) for m in RHAT},
        **{
            f"ess {m}": attempt(az.ess, x, method=m)
            for m in [*ESS, "sd", "median", "mad", "folded"]
        },
        "ess tail": attempt(az.ess, x, method="tail", prob=(0.05, 0.95)),
        "ess tail 0.2": attempt(az.ess, x, method="tail", prob=(0.2, 0.8)),
        "ess quantile": attempt(az.ess, x, method="quantile", prob=0.3),
        "ess local": attempt(az.ess, x, method="local", prob=(0.2, 0.6)),
        "ess relative": attempt(az.ess, x, relative=True),
        **{f"mcse {m}": attempt(az.mcse, x, method=m) for m in ["mean", "sd", "median"]},
        "mcse quantile": attempt(az.mcse, x, method="quantile", prob=0.3),
        **{
            f"pareto_khat {t}": attempt(az.pareto_khat, x, tail=t)
            for t in ["both", "left", "right"]
        },
        "pareto_min_ss both": attempt(az.pareto_min_ss, x),
        "autocorr": attempt(lambda: az.autocorr(x)[:2, :4]),
        "bfmi": attempt(lambda: az.bfmi(x)[:2]),
    }


def posterior(x):
    # Raw doubles, as text would round them.
    with tempfile.NamedTemporaryFile() as file:
        x.astype("<f8").tofile(file.name)
        command = ["Rscript", HERE / "posterior.R", file.name, str(len(x))]
        found = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    VERSIONS.update(found.pop("versions"))
    return {name: float(text.replace("NA", "nan")) for name, text in found.items()}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    peer = sys.argv[1]
    packages = [] if peer == "posterior" else [peer, "numpy", "scipy"]
    VERSIONS = {"python": platform.python_version(), **{name: version(name) for name in packages}}
    sets = {
        name: {"sha256": hashlib.sha256(x.tobytes()).hexdigest(), "values": globals()[peer](x)}
        for name, x in np.load(HERE / "inputs.npz").items()
    }
    text = json.dumps({"versions": VERSIONS, "sets": sets}, indent=1)
    (HERE / f"{peer}.json").write_text(text + "\n")
