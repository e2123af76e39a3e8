"""Refuse sparse matrices whose indices point outside them.

SciPy builds and loads such matrices without complaint, and then its conversions, like
our compiled loops, read and write out of bounds. Its own `check_format` covers three
formats, rewrites the matrix and takes several times as long.
"""

from skmargin._utils.typing import Array, Data

_UNEQUAL = "its indices and values differ in number"


def check_structure(X: Data) -> None:
    """Raise a ValueError unless X is a well-formed sparse matrix, of any format."""
    if X.ndim != 2:
        raise ValueError(f"Expected 2D input, got a sparse array of shape {X.shape}.")
    n_rows, n_columns = X.shape
    if X.format == "csr":
        _check_compressed(X, n_rows, n_columns, "column")
    elif X.format == "csc":
        _check_compressed(X, n_columns, n_rows, "row")
    elif X.format == "bsr":
        height, width = X.blocksize
        _require(
            min(height, width) > 0 and n_rows % height == n_columns % width == 0,
            "its blocks do not tile its shape",
        )
        _check_compressed(X, n_rows // height, n_columns // width, "block column")
    elif X.format == "coo":
        _require(X.row.shape == X.col.shape == X.data.shape, _UNEQUAL)
        _check_range(X.row, n_rows, "row")
        _check_range(X.col, n_columns, "column")
    elif X.format == "dia":
        _require(X.data.ndim == 2 and X.offsets.shape == X.data.shape[:1], _UNEQUAL)
    elif X.format == "lil":
        lengths = list(map(len, X.rows))
        _require(len(lengths) == n_rows and lengths == list(map(len, X.data)), _UNEQUAL)
        check_structure(X.tocsr())
    else:
        check_structure(X.tocoo())


def _check_compressed(X: Data, n_lines: int, length: int, axis: str) -> None:
    indptr, indices = X.indptr, X.indices
    _require(indices.shape == X.data.shape[:1], _UNEQUAL)
    _require(
        indptr.shape == (n_lines + 1,)
        and indptr.dtype.kind in "iu"
        and indptr[0] == 0
        and indptr[-1] <= len(indices)
        and not (indptr[1:] < indptr[:-1]).any(),
        "indptr has the wrong length, or does not rise from 0 to the number of values",
    )
    _check_range(indices[: indptr[-1]], length, axis)


def _check_range(indices: Array, size: int, axis: str) -> None:
    _require(indices.dtype.kind in "iu", "its indices are not integers")
    if len(indices):
        # Read as unsigned, negative indices are the largest, so one pass finds both.
        unsigned = indices.view(indices.dtype.str.replace("i", "u"))
        worst = int(indices[unsigned.argmax()])
        _require(0 <= worst < size, f"{axis} {worst} is outside its {size} {axis}s")


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(f"The sparse matrix is malformed: {fault}.")
