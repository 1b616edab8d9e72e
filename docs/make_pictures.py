"""Draw the pictures of the walk-through: python docs/make_pictures.py."""

from pathlib import Path

import xarray_chains as xc

HERE = Path(__file__).parent
centred, noncentred = (
    xc.open_draws(HERE.parent / "examples" / f"schools_{form}.nc").chains.plot
    for form in ("centred", "noncentred")
)
pictures = {
    "funnel": centred.pair(n=2),
    "trace": centred.trace("tau"),
    "cured": noncentred.pair(["tau", "z[A]", "theta[A]"]),
}
for name, figure in pictures.items():
    figure.savefig(HERE / "images" / f"{name}.png", dpi=90, metadata={"Software": None})
