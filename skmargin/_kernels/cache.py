"""Keep the Gram columns that were used last."""

import numpy as np

from skmargin._jit import read_only
from skmargin._kernels.gram import Filler, Gram, spans
from skmargin._kernels.stored import gather, sum_rows
from skmargin._threads import Team
from skmargin._typing import Array, Index

import os
_WORTH_KEEPING = float(os.environ.get("KEEP", 1.2))  # an entry's work; storing it in fresh memory costs about this
_FEWEST_SLOTS = 512


def with_cache(gram: Gram, ids: Array, dtype: type, memory: float) -> Gram:
    """Return a view of K[ids, ids] that caches its columns, where that pays."""
    size = len(ids)
    slots = min(size, int(memory / (size * np.dtype(dtype).itemsize)))
    costly = gram.product_work(size, size) > _WORTH_KEEPING * size**2
    if costly and slots >= min(size, _FEWEST_SLOTS):
        return ColumnCache(gram, ids, dtype, slots)
    return gram


class ColumnCache(Gram):
    """Products store the columns that they use; blocks only read them."""

    def __init__(self, source: Gram, ids: Array, dtype: type, slots: int) -> None:
        self._source, self._ids, self._dtype = source, ids, dtype
        self.slots, self.entry_work = slots, source.entry_work / 4
        self._position = np.empty(ids.max() + 1, np.intp)
        self._position[ids] = np.arange(len(ids))
        self._clock = 0
        self.clear()

    def clear(self) -> None:
        """Give the memory back. Pages take none until they are written."""
        self._store = np.empty((self.slots, len(self._ids)), self._dtype)
        self._slot = np.full(len(self._ids), -1)
        self._owner = np.full(self.slots, -1)
        self._last_use = np.zeros(self.slots, np.intp)

    def against(self, columns: Index, dtype: type) -> Filler:
        positions = self._position[columns]
        compute = self._source.against(columns, dtype)

        def fill(rows: Index, tile: Array) -> None:
            slots = self._slot[self._position[rows]]
            missing = (slots < 0).nonzero()[0]
            if len(missing) == len(slots):
                return compute(rows, tile)
            gather(read_only(self._store), np.maximum(slots, 0), positions, tile)
            if len(missing):
                fresh = np.empty((len(missing), len(positions)), dtype)
                compute(np.asarray(rows)[missing], fresh)
                tile[missing] = fresh

        return fill

    def product(self, rows: Array, columns: Array, weights: Array, dtype: type, team: Team) -> Array:
        total = np.zeros((len(self._ids), *weights.shape[1:]))
        for part in spans(len(columns), self.slots):
            slots = self._fetch(self._position[columns[part]], team)
            total += sum_rows(self._store, slots, weights[part], team)
        return total[self._position[rows]]

    def _fetch(self, columns: Array, team: Team) -> Array:
        self._clock += 1
        slots = self._slot[columns]
        self._last_use[slots[slots >= 0]] = self._clock
        if len(missing := columns[slots < 0]):
            freed = np.argsort(self._last_use, kind="stable")[: len(missing)]
            evicted = self._owner[freed]
            self._slot[evicted[evicted >= 0]] = -1
            self._slot[missing], self._owner[freed] = freed, missing
            self._last_use[freed] = self._clock
            self._source.write_columns(self._ids, self._ids[missing], self._store, freed, team)
        return self._slot[columns]
