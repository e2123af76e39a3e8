"""Keep the Gram columns that were used last."""

import numpy as np

from skmargin._kernels.gram import Gram, spans
from skmargin._kernels.stored import sum_rows
from skmargin._threads import Team
from skmargin._typing import Array

_WORTH_KEEPING = 0.8  # an entry's work; storing and reading it back costs about this
_COLUMNS_AT_ONCE = 256


class ColumnCache:
    """Products with K[ids, ids] that compute a column again only if it was evicted."""

    def __init__(
        self, gram: Gram, ids: Array, dtype: type, memory: float, team: Team
    ) -> None:
        self._gram, self._ids, self._dtype, self._team = gram, ids, dtype, team
        size = len(ids)
        slots = min(size, int(memory / (size * np.dtype(dtype).itemsize)))
        entry_work = gram.product_work(size, size) / size**2
        if entry_work < _WORTH_KEEPING or slots < min(size, _COLUMNS_AT_ONCE):
            slots = 0
        self._store = np.empty((slots, size), dtype)  # only used pages take memory
        self._slot = np.full(size if slots else 0, -1)
        self._owner = np.full(slots, -1)
        self._last_use = np.arange(-slots, 0)  # empty slots fill in order
        self._clock = 0
        self.nbytes = self._store.nbytes

    def product(self, columns: Array, weights: Array) -> Array:
        """Return K[ids, ids[columns]] @ weights."""
        ids = self._ids
        if not len(self._store):
            return self._gram.product(
                ids, ids[columns], weights, self._dtype, self._team
            )
        total = np.zeros((len(ids), *weights.shape[1:]))
        for part in spans(len(columns), len(self._store)):
            total += sum_rows(
                self._store, self._fetch(columns[part]), weights[part], self._team
            )
        return total

    def _fetch(self, columns: Array) -> Array:
        self._clock += 1
        slots = self._slot[columns]
        self._last_use[slots[slots >= 0]] = self._clock
        if len(missing := columns[slots < 0]):
            freed = np.sort(np.argsort(self._last_use, kind="stable")[: len(missing)])
            evicted = self._owner[freed]
            self._slot[evicted[evicted >= 0]] = -1
            self._slot[missing], self._owner[freed] = freed, missing
            self._last_use[freed] = self._clock
            self._gram.write_columns(
                self._ids, self._ids[missing], self._store, freed, self._team
            )
        return self._slot[columns]
