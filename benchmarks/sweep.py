"""Time and check ordinary problems, which nobody chose, beside scikit-learn."""

import argparse
import warnings
from collections import defaultdict
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from measure import Table, duration, timed_once
from optimality import kkt_violations, mispredictions
from problems import KINDS, ordinary_problem

FIRST_SEED = 200_000
ALLOWED_RATIO, ALLOWED_EXTRA = 1.5, 3e-3
PATIENCE = 1.0  # roughly the seconds after which scikit-learn is cut short
EXACT = 1e-7

_REPEATED_SECONDS = 0.03
_MOST_PAIR_VALUES = 2_000_000  # bounds the rows whose predictions are compared


class Outcome(NamedTuple):
    seed: int
    description: str
    ours: float
    theirs: float
    cut_short: bool  # so that `theirs` is a lower bound
    violations: np.ndarray
    exact_pairs: int
    fault: str
    warning: str

    @property
    def ratio(self):
        return self.theirs / self.ours

    @property
    def is_slow(self):
        return self.ours > ALLOWED_RATIO * self.theirs + ALLOWED_EXTRA

    def cells(self):
        at_least = "≥ " * self.cut_short
        return {
            "Seed": self.seed,
            "skmargin": duration(self.ours),
            "scikit-learn": at_least + duration(self.theirs),
            "Ratio": f"{at_least}{self.ratio:.2f}×",
            "KKT": f"{self.violations.max():.0e}",
            "Problem": self.description,
        }


def best_time(call):
    """Return the best time of a few runs, or of one long one, and the result."""
    times = []
    while len(times) < 7 and sum(times) < _REPEATED_SECONDS:
        seconds, result = timed_once(call)
        times.append(seconds)
    return min(times), result


def time_peer(problem, model, ours, patience):
    """Return scikit-learn's time, and whether `max_iter` cut it short.

    It is never cut short before our own time is up, so no fit is called slow for that.
    """
    steps = _affordable_steps(problem, model, patience)
    while True:
        peer, arguments = problem.peer(model, max_iter=min(steps, 2**31 - 1))
        with warnings.catch_warnings(action="ignore"):
            seconds, _ = best_time(partial(_fit_peer, peer, arguments))
        cut_short = np.max(getattr(peer, "n_iter_", 0), initial=0) >= steps
        if not cut_short or seconds > max(ours, patience / 4):
            return seconds, bool(cut_short)
        steps = int(steps * max(2, min(max(2 * ours, patience) / seconds, 30)))


def _fit_peer(peer, arguments):
    with suppress(ValueError):  # it overflowed, which it finds out at the end
        peer.fit(*arguments)


def _affordable_steps(problem, model, seconds):
    """Guess LIBSVM's steps a pair: each scans the rows, and may need kernel rows."""
    n_rows, n_classes = problem.X.shape[0], len(getattr(model, "classes_", "ab"))
    scanned = n_rows * (n_classes - 1)  # by one step of every pair
    entries = 0 if model.kernel == "precomputed" else problem.X.size / n_rows
    computing = seconds / (scanned * (15 + entries) * 1e-9)
    fills_cache = computing > 2 * n_rows / n_classes and n_rows < 3500 * n_classes
    return int(seconds / (scanned * 4e-9) if fills_cache else computing) + 1


def run_problem(problem, patience=PATIENCE):
    """Time and check one problem."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        ours, model = best_time(problem.fit)
    theirs, cut_short = time_peer(problem, model, ours, patience)
    violations = kkt_violations(
        model, problem.kind, problem.X, problem.y, problem.sample_weight
    )
    rows = min(2000, _MOST_PAIR_VALUES // len(violations))
    queries = problem.X[:: problem.X.shape[0] // rows + 1]
    fault = ""
    if not violations.max() <= model.tol:
        fault = f"KKT violation {violations.max():.2g}"
        fault += f", reported as {np.max(model.kkt_violation_):.2g}"
    elif wrong := mispredictions(model, problem.kind, queries):
        fault = f"{wrong} predictions contradict the decision values"
    exact = np.count_nonzero(
        (np.ravel(model.solver_) == "cvxopt") & (violations < EXACT)
    )
    warning = f"{caught[0].category.__name__}: {caught[0].message}" if caught else ""
    timing = ours, theirs, cut_short
    return Outcome(
        problem.seed, problem.description, *timing, violations, exact, fault, warning
    )


def run_seeds(kind, seeds, max_rows, patience=PATIENCE, verbose=False):
    """Run the problems and print the report."""
    table = Table(f"The sweep: {len(seeds)} problems against {KINDS[kind]}")
    outcomes, errors = [], {}
    for seed in seeds:
        problem = ordinary_problem(seed, kind, max_rows)
        try:
            outcomes.append(outcome := run_problem(problem, patience))
        except Exception as error:
            if len(seeds) == 1:
                raise
            errors[seed] = f"{type(error).__name__}: {error} ({problem.description})"
            continue
        if verbose:
            remarks = ["slow"] * outcome.is_slow + [outcome.fault, outcome.warning[:60]]
            table.row(outcome.cells() | {"Remarks": "; ".join(filter(None, remarks))})
    if outcomes:
        _report(outcomes)
    _list("Refusals and errors", errors)


def _report(outcomes):
    mean = np.exp(np.mean(np.log([outcome.ratio for outcome in outcomes])))
    slow = [outcome.seed for outcome in outcomes if outcome.is_slow]
    pairs = np.array([(one.exact_pairs, len(one.violations)) for one in outcomes])
    print(
        f"\nGeometric mean **{mean:.2f}×**. "
        f"{sum(outcome.cut_short for outcome in outcomes)} of scikit-learn's fits were "
        "cut short, and their times count as they stand.\n\n"
        f"- Over {ALLOWED_RATIO}× its time plus {duration(ALLOWED_EXTRA)}: "
        f"{len(slow)} {slow or ''}\n"
        f"- Ended by CVXOPT, under {EXACT:.0e}: "
        f"{pairs[:, 0].sum() / pairs[:, 1].sum():.1%} of {pairs[:, 1].sum():,} pairs, "
        f"and {np.mean(pairs[:, 0] / pairs[:, 1]):.1%} of a problem's on average"
    )
    _list("Wrong", {one.seed: one.fault for one in outcomes if one.fault})
    _list("Warnings", {one.seed: one.warning for one in outcomes if one.warning})
    worst = Table("The ten worst")
    for outcome in sorted(outcomes, key=lambda outcome: outcome.ratio)[:10]:
        worst.row(outcome.cells())
    print()


def _list(title, messages):
    """Print the seeds of each message, with messages that begin alike as one."""
    print(f"- {title}: {len(messages)}")
    alike = defaultdict(list)
    for seed, message in messages.items():
        alike[message[:60]].append(seed)
    for seeds in alike.values():
        print(f"  - {', '.join(map(str, seeds))}: {messages[seeds[0]][:200]}")


def sweep(quick):
    for kind in KINDS:
        count = (500 if kind == "svc" else 40) // (20 if quick else 1)
        seeds = range(FIRST_SEED, FIRST_SEED + count)
        run_seeds(kind, seeds, 2000 if quick else 20_000)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", choices=KINDS, default="svc")
    parser.add_argument("--first", type=int, default=FIRST_SEED, help="the first seed")
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--max-rows", type=int, default=20_000)
    parser.add_argument("--only", type=int, nargs="+", metavar="SEED")
    parser.add_argument(
        "--patience",
        type=float,
        default=PATIENCE,
        help="roughly the seconds that scikit-learn gets for a fit",
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="a line a problem")
    given = parser.parse_args()
    seeds = given.only or range(given.first, given.first + given.count)
    verbose = given.verbose or bool(given.only)
    run_seeds(given.kind, seeds, given.max_rows, given.patience, verbose)


if __name__ == "__main__":
    main()
