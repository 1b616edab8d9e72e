"""The switch that every benchmark has: `--smoke` runs it once, at a tiny size.

That shows that the benchmark still works. The figures of such a run mean nothing.
"""

import argparse
import sys

# Read on import, since the sizes are constants of their modules.
SMOKE = "--smoke" in sys.argv


def sized(full, tiny):
    return tiny if SMOKE else full


def parser_for(description):
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
    parser.add_argument("--smoke", action="store_true", help="only check that it runs")
    return parser
