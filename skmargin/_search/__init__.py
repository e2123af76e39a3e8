"""The parts of the searches.

`base` is their `fit`. `plan` groups the points into tasks, `dispatch` runs those on
threads or workers, and `results` lays out the table. `evaluation` does one task: each
fold of the `study` fits its earlier steps, `sharing` solves what it can together, and
the rest get ordinary fits.

In `sharing`, a `table` holds clean rows and makes their `grams`, a `batch` solves the
fits on one Gram matrix, and `answers` scores them, by `metrics` or by `scoring`.
"""
