"""Use an installed wheel as a stranger would, in a folder that holds only two example runs.

`python installed.py bare` is for the wheel without extras, and `plot` for the one with that extra.
"""

import subprocess
import sys
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import xarray_chains as xc

HEALTHY, SICK = "pymc_healthy.nc", "schools_centred.nc"


def output(*arguments, status):
    command = [Path(sys.executable).with_name("xarray-chains"), *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status, done
    return done.stdout + done.stderr


def bare():
    assert Path(xc.__file__).is_relative_to(sys.prefix), xc.__file__
    assert files(xc).joinpath("py.typed").is_file()
    assert not any(map(find_spec, ["matplotlib", "zarr", "pyarrow", "distributed", "arviz"]))

    assert output(HEALTHY, status=0).startswith("CONVERGED")
    assert "Cause: funnel" in output(SICK, status=1)
    assert "[plot]" in output(SICK, "--html", "page.html", status=2)

    assert xc.open_draws(HEALTHY).chains.rhat()["theta"].dims == ("school",)
    assert "funnel" in xc.open_draws(SICK).chains.convergence()._repr_html_()


def plot():
    output(SICK, "--html", "page.html", status=1)
    page = Path("page.html").read_text("utf-8")
    assert "funnel" in page
    assert "<img" in page


if __name__ == "__main__":
    {"bare": bare, "plot": plot}[sys.argv[1]]()
    print(f"xarray-chains {xc.__version__} works as installed: {sys.argv[1]}")
