"""The progress bar behind `verbose`."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

QUIET_SECONDS = 0.5


@contextmanager
def progress(
    verbose: int, title: str, total: float
) -> Iterator[Callable[[float], None]]:
    """Yield a thread-safe function that advances a bar, shown once a fit runs long."""
    if not verbose:
        yield lambda amount: None
        return

    from tqdm.auto import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # tqdm's monitor thread would outlive the fit

    lock = threading.Lock()
    layout = "{l_bar}{bar}| {elapsed}<{remaining}"
    with Bar(
        desc=title, total=total, delay=QUIET_SECONDS, miniters=0, bar_format=layout
    ) as bar:

        def advance(amount: float) -> None:
            with lock:
                bar.update(min(amount, total - bar.n))

        yield advance
        advance(total)
