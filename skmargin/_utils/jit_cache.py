"""Keep machine code on disk between runs.

numba's own cache will not do. It notices changes to a function's own file only, so an
upgrade would run the old code of callees. Its index can give two processes the same
file for different signatures, and its errors reach the caller. Here a digest of the
whole package names the folder, and each signature has one checksummed file.
"""

import os
import pickle
import shutil
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache, NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

_PACKAGE = "skmargin"
_KEPT_VERSIONS = 3  # installations at one path, as in containers, may share a cache
_CHECKSUM_BYTES = sha256().digest_size


def _sources(folder: Traversable) -> Iterator[tuple[str, bytes]]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith(".py") and entry.is_file():
            yield entry.name, sha256(entry.read_bytes()).digest()
        elif entry.name != "__pycache__" and entry.is_dir():
            for name, digest in _sources(entry):
                yield f"{entry.name}/{name}", digest


def _digest(value: object) -> str:
    return sha256(repr(value).encode()).hexdigest()[:20]


def _source_digest() -> str | None:
    """Return None where the source cannot be read, as in a frozen application."""
    with suppress(OSError):
        if sources := list(_sources(resources.files(_PACKAGE))):
            return _digest(sources)
    return None


# Taken on import: an upgrade may replace the files while this process still compiles.
_SOURCE_DIGEST = _source_digest()


@cache
def _folder() -> Path:
    """Return this source's folder, in the first writeable place that numba knows."""
    return Path(FunctionCache(_digest).cache_path, f"{_PACKAGE}-{_SOURCE_DIGEST}")


def _make_folder() -> None:
    """Create the folder, and clear away those of sources long replaced."""
    if not _folder().is_dir():
        _folder().mkdir(parents=True, exist_ok=True)
        versions = _folder().parent.glob(f"{_PACKAGE}-*")
        for stale in sorted(versions, key=os.path.getmtime)[:-_KEPT_VERSIONS]:
            shutil.rmtree(stale, ignore_errors=True)


class DiskCache(NullCache):
    """One function's machine code. Any failure here only costs a compilation."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function: Any = function

    @staticmethod
    def covers(function: Callable[..., Any]) -> bool:
        """Whether the digest would notice a change to this function."""
        return bool(_SOURCE_DIGEST) and function.__module__.startswith(f"{_PACKAGE}.")

    def load_overload(self, signature: Any, context: Any) -> CompileResult | None:
        context.refresh()
        with suppress(Exception):
            stored = self._path(signature, context.codegen()).read_bytes()
            checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if checksum == sha256(payload).digest():  # LLVM aborts on damaged code
                stored_signature, parts = pickle.loads(payload)
                if stored_signature == signature:
                    return CompileResult._rebuild(context, *parts)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # addresses in this process
            return
        with suppress(Exception):
            payload = dumps((signature, compiled._reduce()))
            path = self._path(signature, compiled.codegen)
            draft = path.with_name(uuid.uuid4().hex)
            _make_folder()
            try:
                draft.write_bytes(sha256(payload).digest() + payload)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)

    def _path(self, signature: Any, codegen: Any) -> Path:
        function = self._function
        key = (
            (function.__module__, function.__code__.co_firstlineno),
            [dumps(cell.cell_contents) for cell in function.__closure__ or ()],
            str(signature),
            codegen.magic_tuple(),
            (sys.version, numba.__version__, np.__version__),
            numba.config.BOUNDSCHECK,  # type: ignore[attr-defined]
        )
        return _folder() / f"{function.__name__.strip('<>')}-{_digest(key)}.nbc"
