"""The parts of the searches.

`base` is their `fit`. `plan` groups the points into tasks, `dispatch` runs those on
threads or workers, `evaluation` does one task, and `results` lays out the table.
"""
