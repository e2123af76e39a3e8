"""Type aliases shared by the package."""

from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]
# A dense array or a SciPy sparse matrix; for a callable kernel, any sequence of rows.
type Data = Any
type Pointer = Any  # see `jit.pointer`
type Index = Array | slice
