"""The progress bar behind `verbose`."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

QUIET_SECONDS = 0.5

_NO_BAR = nullcontext(lambda amount: None)


def progress(
    verbose: int, title: str, total: float, *, estimate: bool = True
) -> AbstractContextManager[Callable[[float], None]]:
    """Give a thread-safe function that advances a bar, shown once a fit runs long.

    Without `estimate`, `total` is ignored: the bar shows the time elapsed and a count
    of the work done.
    """
    if not verbose or sys.stderr is None:  # as in a windowed application
        return _NO_BAR
    return _bar(title, total if estimate else None)


@contextmanager
def _bar(title: str, total: float | None) -> Iterator[Callable[[float], None]]:
    from tqdm.auto import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # tqdm's monitor thread would outlive the fit

    lock = threading.Lock()
    layout = "{l_bar}{bar}| {elapsed}<{remaining}"
    if total is None:
        layout = "{desc}: {n:,.0f} done, {elapsed}"
    with Bar(
        desc=title, total=total, delay=QUIET_SECONDS, miniters=0, bar_format=layout
    ) as bar:

        def advance(amount: float) -> None:
            with lock:
                bar.update(amount if total is None else min(amount, total - bar.n))

        yield advance
        advance(total or 0)
