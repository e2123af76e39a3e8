"""Time skmargin against its peers, and print the results as Markdown tables."""

import argparse
import warnings

import cases
import models
import perceptrons
import scale
import searches
import speed
import sweep
import text
from datasets import SOURCES
from measure import describe_machine
from sklearn.exceptions import ConvergenceWarning

from skmargin import GridEdgeWarning, KernelSVCCV

SPEED = [
    speed.fit,
    speed.small,
    sweep.sweep,
    speed.threads,
    speed.conditioning,
    speed.predict,
    models.models_fit,
    models.models_predict,
    text.text,
    searches.search,
    searches.grid,
    speed.whole,
    perceptrons.perceptron,
    speed.interfaces,
    speed.warm,
    speed.first,
]
SCALE = [scale.rows, scale.linear, scale.large, scale.memory]


def warm_up():
    """Compile and load everything, so that none of it is on a clock."""
    X, y = cases.plain("dna", 2000)
    for rows in (X, *cases.as_sparse(X, y)[:1], cases.text(2000)[0]):
        for kind in speed.CONTENDERS.values():
            for options in ({}, cases.POLY, cases.POLY | {"C": 1e6}):
                kind(**options).fit(rows[:1500:3], y[:1500:3]).predict(rows)
    KernelSVCCV(Cs=2, gammas=2).fit(X, y)


def main():
    suites = {suite.__name__: suite for suite in SPEED + SCALE}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of: {', '.join(suites)}")
    parser.add_argument(
        "--quick", action="store_true", help="small cases, about a minute"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(suites):
        parser.error(f"no such suite: {', '.join(unknown)}")

    # The checks judge convergence; a fixed number of epochs warns by design.
    for category in (ConvergenceWarning, GridEdgeWarning):
        warnings.simplefilter("ignore", category)
    warm_up()
    describe_machine()
    for name, source in SOURCES.items():
        print(f"- {name}: {source}")
    default = SPEED if arguments.quick else SPEED + SCALE
    for suite in [suites[name] for name in arguments.suites] or default:
        suite(arguments.quick)


if __name__ == "__main__":
    main()
