"""Keep the Gram columns that were used last."""

import numpy as np

from skmargin._kernels.gram import PANEL, Filler, Gram, spans
from skmargin._kernels.stored import gather, sum_rows
from skmargin._utils.jit import read_only
from skmargin._utils.threads import Team
from skmargin._utils.typing import Array, Index

_WORTH_KEEPING = 1.2  # an entry's work; storing it in fresh memory costs about this
_FEWEST_SLOTS = 512
_KEPT_PANEL_WORK = 1.2e5  # some 48 MB of float32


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
        self._source, self._dtype = source, dtype
        self.entry_work = source.entry_work / 4
        # Its pages take no memory until they are written.
        self._memory: Array = np.empty(slots * len(ids), dtype)
        self._position = np.empty(ids.max() + 1, np.intp)
        self._lay_out(ids)

    def _lay_out(self, ids: Array) -> None:
        self.size = size = len(ids)
        slots = min(size, len(self._memory) // size)
        self._ids, self._position[ids] = ids, np.arange(size)
        self._store = self._memory[: slots * size].reshape(slots, size)
        self._slot = np.full(size, -1)
        self._owner = np.full(slots, -1)
        self._last_use = np.zeros(slots, np.intp)
        self._clock = 1
        self._panels: dict[int, Filler] = {}

    def focus(self, ids: Array, n_in_use: int) -> None:
        """Cut the columns down to these rows, if they would soon evict each other."""
        if len(self._store) > min(2 * n_in_use, self.size - 1):
            return
        positions, old_store = self._position[ids], read_only(self._store)
        old_slots = self._slot[positions]
        kept = np.argsort(old_slots)[np.count_nonzero(old_slots < 0) :]
        self._lay_out(ids)
        # Entries only move towards the front, so this is safe in place.
        gather(old_store, old_slots[kept], positions, self._store[: len(kept)])
        self._slot[kept], self._owner[: len(kept)] = np.arange(len(kept)), kept
        self._last_use[: len(kept)] = 1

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
                fresh: Array = np.empty((len(missing), len(positions)), dtype)
                compute(np.asarray(rows)[missing], fresh)
                tile[missing] = fresh

        return fill

    def product(
        self, rows: Array, columns: Array, weights: Array, dtype: type, team: Team
    ) -> Array:
        total = np.zeros((len(self._ids), *weights.shape[1:]))
        for part in spans(len(columns), len(self._store)):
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
            self._compute(self._ids[missing], freed, team)
        return self._slot[columns]

    def _compute(self, ids: Array, slots: Array, team: Team) -> None:
        # Panels ready for GEMM are a copy of the rows, so only small ones are kept.
        keep_panels = len(self._ids) * self._source.entry_work < _KEPT_PANEL_WORK

        def write(panel: slice) -> None:
            fill = self._panels.get(panel.start)
            fill = fill or self._source.against(self._ids[panel], self._dtype)
            if keep_panels:
                self._panels[panel.start] = fill
            for part in spans(len(ids), 256):
                shape = part.stop - part.start, panel.stop - panel.start
                fill(ids[part], tile := np.empty(shape, self._dtype))
                self._store[slots[part], panel] = tile

        team.map(write, spans(len(self._ids), min(PANEL, len(self._ids) // 2 + 1)))
