"""Repeated products of one set of rows, keeping the columns that were used last."""

import numpy as np

from skmargin._kernels.gram import SHARED_WORK, Filler, Gram
from skmargin._kernels.stored import StoredGram, gather
from skmargin._kernels.tiles import add_rows
from skmargin._utils.jit import jit, pointer, read_only
from skmargin._utils.rows import spans
from skmargin._utils.threads import Team
from skmargin._utils.typing import Array

_WORTH_KEEPING = 2.5  # an entry's work; below it, storing and reading gain little
_FEWEST_SLOTS = 256
_KEPT_PANEL_WORK = 6e5  # of a column; its panels are then a copy of some 80 MB
_TILE_ROWS = 128
_LINE = 8  # entries; picking one from memory costs as much as reading these in order


class ColumnCache:
    """Serves K[ids, ids] and any part of it. It keeps columns where that pays."""

    def __init__(
        self, gram: Gram, ids: Array, dtype: type, memory: float, team: Team
    ) -> None:
        self._gram, self._dtype, self._team = gram, dtype, team
        self.work = 0.0
        self._position = np.full(len(gram.reach), -1)
        given, ids = ids, self._distinct(ids)
        size, self._has_repeats = len(ids), len(ids) < len(given)
        slots = min(size, int(memory / (size * np.dtype(dtype).itemsize)))
        costly = gram.product_work(size, size) > _WORTH_KEEPING * size**2
        self.keeps = costly and slots >= min(size, _FEWEST_SLOTS)
        # Its pages take no memory until they are written.
        self._memory: Array = np.empty(slots * size * self.keeps, dtype)
        self._lay_out(ids)

    def _distinct(self, ids: Array) -> Array:
        present = np.zeros(len(self._position), bool)
        present[ids] = True
        return present.nonzero()[0]

    def _lay_out(self, ids: Array) -> None:
        slots = min(len(ids), len(self._memory) // len(ids))
        self._position[:] = -1
        self._ids, self._position[ids] = ids, np.arange(len(ids))
        self._store = self._memory[: slots * len(ids)].reshape(slots, len(ids))
        self._slot = np.full(len(ids) if slots else 0, -1)
        self._owner, self._last_use = np.full(slots, -1), np.zeros(slots, np.intp)
        self._clock = 1
        self._panels: dict[tuple[int, int], Filler] = {}

    def focus(self, ids: Array, n_in_use: int) -> None:
        """Cut the columns down to these rows, if they would soon evict each other."""
        if not 0 < len(self._store) <= min(2 * n_in_use, len(self._ids) - 1):
            return
        ids = self._distinct(ids)
        positions, old_store = self._position[ids], read_only(self._store)
        if positions.min() < 0:  # wider than the last focus
            return self._lay_out(ids)
        old_slots = self._slot[positions]
        kept = np.argsort(old_slots)[np.count_nonzero(old_slots < 0) :]
        self._lay_out(ids)
        # Entries only move towards the front, so this is safe in place.
        gather(old_store, old_slots[kept], positions, self._store[: len(kept)])
        self._slot[kept], self._owner[: len(kept)] = np.arange(len(kept)), kept
        self._last_use[: len(kept)] = 1

    def cover(self, ids: Array) -> None:
        """Start afresh with these rows, if a `focus` has dropped some of them."""
        if len(self._store) and self._position[ids].min() < 0:
            self._lay_out(self._distinct(ids))

    def block(self, ids: Array) -> Array | None:
        """Return K[ids, ids] if most of it is in memory or soon will be, else None."""
        if len(self._store) < len(ids):
            return None
        positions = self._position[ids]
        missing = self._slot[positions] < 0
        if positions.min() < 0 or 2 * np.count_nonzero(missing) > len(ids):
            return None
        out: Array = np.empty((len(ids), len(ids)), self._dtype)
        store, slots = read_only(self._store), np.maximum(self._slot[positions], 0)
        self._team.map(
            lambda part: gather(store, slots[part], positions, out[part]),
            spans(len(ids), len(ids) // self._team.size + 1),
        )
        if len(rows := missing.nonzero()[0]):
            fresh: Array = np.empty((len(rows), len(ids)), self._dtype)
            fill = self._gram.against(ids, self._dtype)
            strips = spans(len(rows), len(rows) // self._team.size + 1)
            self._team.map(lambda part: fill(ids[rows[part]], fresh[part]), strips)
            out[rows] = fresh
        self.work += out.size + len(rows) * len(ids) * self._gram.entry_work
        return out

    def product(self, rows: Array, columns: Array, weights: Array) -> Array:
        """Return K[rows, columns] @ weights, computing a repeated row only once."""
        if len(self._store) and self._position[rows].min(initial=0) >= 0:
            total = np.zeros(len(self._ids))
            for part in spans(len(columns), len(self._store)):
                slots = self._fetch(self._position[columns[part]])
                self._add_stored(self._store, slots, weights[part], total)
            return total[self._position[rows]]
        gram = self._gram
        if isinstance(gram, StoredGram) and _LINE * len(rows) > len(gram.matrix):
            total = np.zeros(len(gram.matrix))
            self._add_stored(gram.matrix, columns, weights, total)
            return total[rows]
        if not self._has_repeats:
            self.work += gram.product_work(len(rows), len(columns))
            return gram.product(rows, columns, weights, self._dtype, self._team)
        distinct = self._distinct(rows)
        self.work += gram.product_work(len(distinct), len(columns))
        total = np.empty(len(self._position))
        total[distinct] = gram.product(
            distinct, columns, weights, self._dtype, self._team
        )
        return total[rows]

    def _add_stored(
        self, store: Array, slots: Array, weights: Array, total: Array
    ) -> None:
        def add(part: slice) -> None:
            _add_columns(store, part.start, slots, weights, total[part])

        self.work += (work := len(slots) * len(total) / 4)
        threads = self._team.size if work > SHARED_WORK else 1
        self._team.map(add, spans(len(total), len(total) // threads + 1))

    def _fetch(self, columns: Array) -> Array:
        self._clock += 1
        slots = self._slot[columns]
        self._last_use[slots[slots >= 0]] = self._clock
        if len(missing := np.unique(columns[slots < 0])):
            freed = np.argsort(self._last_use, kind="stable")[: len(missing)]
            evicted = self._owner[freed]
            self._slot[evicted[evicted >= 0]] = -1
            self._slot[missing], self._owner[freed] = freed, missing
            self._last_use[freed] = self._clock
            self._compute(self._ids[missing], freed)
        return self._slot[columns]

    def _compute(self, ids: Array, slots: Array) -> None:
        gram, size = self._gram, len(self._ids)
        keep_panels = size * gram.entry_work < _KEPT_PANEL_WORK
        self.work += len(ids) * size * gram.entry_work

        def write(panel: slice) -> None:
            fill = self._panels.get((panel.start, panel.stop)) or gram.against(
                self._ids[panel], self._dtype
            )
            if keep_panels:
                self._panels[panel.start, panel.stop] = fill
            for part in spans(len(ids), _TILE_ROWS):
                shape = part.stop - part.start, panel.stop - panel.start
                fill(ids[part], tile := np.empty(shape, self._dtype))
                self._store[slots[part], panel] = tile

        gram.each_panel(write, size, _TILE_ROWS, self._team)


@jit()
def _add_columns(
    store: Array, first: int, slots: Array, weights: Array, total: Array
) -> None:
    matrix, stride = pointer(store, first), store.shape[1]
    add_rows(
        matrix,
        stride,
        pointer(slots, 0),
        pointer(weights, 0),
        len(slots),
        pointer(total, 0),
        len(total),
    )
