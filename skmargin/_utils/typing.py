"""Type aliases shared by the package."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# A dense array or a SciPy sparse matrix; for a callable kernel, any sequence of rows.
Data: TypeAlias = Any
Pointer: TypeAlias = Any  # see `jit.pointer`
Index: TypeAlias = Array | slice
