"""Arg-max scans in explicit vector instructions, which LLVM does not find by itself.

A scan is written once, on whole vectors. Its first argument loads and stores them: as
NumPy slices when compilation is off, and otherwise as a register's lanes at a time.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin

_FEATURES = config.CPU_FEATURES  # type: ignore[attr-defined]
_FEATURES = get_host_cpu_features() if _FEATURES is None else _FEATURES
VECTOR_BYTES = 64 if "+avx512f" in _FEATURES else 32


class _Slices:
    """The vectors of a scan, in NumPy."""

    where = staticmethod(np.where)

    def __init__(self, first: int, stop: int) -> None:
        self._part = slice(first, stop)

    def __getitem__(self, array: Any) -> Any:
        return array[self._part]

    def __setitem__(self, array: Any, values: Any) -> None:
        array[self._part] = values


class _Vector:
    """A value in registers, whose operators generate instructions."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def _apply(self, name: str, other: _Vector) -> _Vector:
        value = getattr(self.builder, name)(self.value, other.value, flags=["contract"])
        return _Vector(self.builder, value)

    def __add__(self, other: _Vector) -> _Vector:
        return self._apply("fadd", other)

    def __sub__(self, other: _Vector) -> _Vector:
        return self._apply("fsub", other)

    def __mul__(self, other: _Vector) -> _Vector:
        return self._apply("fmul", other)

    def __truediv__(self, other: _Vector) -> _Vector:
        return self._apply("fdiv", other)

    def __neg__(self) -> _Vector:
        return _Vector(self.builder, self.builder.fneg(self.value))

    def __gt__(self, other: _Vector) -> Any:
        return self.builder.fcmp_ordered(">", self.value, other.value)


class _Lanes:
    """The vectors of a scan at one position, of which a `mask` may keep only some."""

    def __init__(self, builder: Any, kind: Any, position: Any, mask: Any) -> None:
        self._builder, self._kind, self._position, self._mask = (
            builder,
            kind,
            position,
            mask,
        )

    def where(self, condition: Any, yes: _Vector, no: _Vector) -> _Vector:
        return _Vector(
            self._builder, self._builder.select(condition, yes.value, no.value)
        )

    def _at(self, array: Any) -> Any:
        address = self._builder.gep(array, [self._position])
        return self._builder.bitcast(address, self._kind.as_pointer())

    def __getitem__(self, array: Any) -> _Vector:
        # A last, partial vector is read whole; see `scan`.
        return _Vector(self._builder, self._builder.load(self._at(array), align=1))

    def __setitem__(self, array: Any, values: _Vector) -> None:
        if self._mask is not None:
            values = self.where(self._mask, values, self[array])
        self._builder.store(values.value, self._at(array), align=1)


def scan(body: Callable[..., tuple[Any, Any]]) -> Callable[..., tuple[int, float]]:
    """Turn body(lanes, *arguments), which gives two vectors, into a compiled scan.

    That takes (first, stop, *arguments). It returns the position of the first vector's
    largest entry, or -1 if none is above -inf, and the second vector's largest entry.
    The arguments are pointers and numbers of one float type. Memory must go on for
    VECTOR_BYTES past `stop`; what is there is kept, and plays no part.
    """

    def function(first: int, stop: int, *arguments: Any) -> tuple[int, float]:
        scores, others = body(_Slices(first, stop), *arguments)
        scores = np.append(-np.inf, np.fmax(scores, -np.inf))
        best = int(scores.argmax())
        return first + best - 1 if best else -1, np.fmax.reduce(others, initial=-np.inf)

    class Typing(AbstractTemplate):
        key = function

        def generic(self, kinds: Any, keywords: Any) -> Any:
            real, rest = kinds[2].dtype, kinds[2:]
            rest = [kind if isinstance(kind, types.CPointer) else real for kind in rest]
            return signature(
                types.Tuple([types.intp, real]), types.intp, types.intp, *rest
            )

    infer_global(function, types.Function(Typing))

    @lower_builtin(function, types.VarArg(types.Any))
    def generate(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
        real = kinds.return_type[1]
        result = _generate(
            body, builder, context.get_value_type(real), real.bitwidth, *values
        )
        return context.make_tuple(builder, kinds.return_type, result)

    return function


def _generate(
    body: Any, builder: Any, real: Any, bits: int, first: Any, stop: Any, *given: Any
) -> Any:
    count, index = 8 * VECTOR_BYTES // bits, first.type
    kind = ir.VectorType(real, count)

    def shuffled(value: Any, order: list[int]) -> Any:
        return builder.shuffle_vector(
            value, value, ir.VectorType(ir.IntType(32), count)(order)
        )

    def spread(value: Any) -> _Vector:
        return _Vector(
            builder,
            shuffled(builder.insert_element(kind(None), value, index(0)), [0] * count),
        )

    def largest(vector: _Vector) -> _Vector:
        """Return the largest lane, in every lane."""
        for level in range(count.bit_length() - 1):
            other = _Vector(
                builder,
                shuffled(vector.value, [lane ^ 1 << level for lane in range(count)]),
            )
            vector = whole.where(other > vector, other, vector)
        return vector

    def visit(position: Any, is_last: bool) -> None:
        best, place, most, places = (
            _Vector(builder, builder.load(cell)) for cell in cells
        )
        mask = (
            spread(builder.sitofp(builder.sub(stop, first), real)) > -places
            if is_last
            else None
        )
        lanes = _Lanes(builder, kind, position, mask)
        score, other = body(lanes, *arguments)
        if is_last:
            score, other = (
                lanes.where(mask, score, lowest),
                lanes.where(mask, other, lowest),
            )
        better = score > best
        updated = (
            lanes.where(better, score, best),
            lanes.where(better, places, place),
            lanes.where(other > most, other, most),
            places - spread(real(count)),
        )
        for cell, vector in zip(cells, updated, strict=True):
            builder.store(vector.value, cell)

    arguments = [spread(value) if value.type == real else value for value in given]
    whole, lowest = _Lanes(builder, kind, first, None), spread(real(-np.inf))
    # Places are counted downwards, as floats, so that the largest is the first.
    starts = (
        lowest.value,
        spread(real(1)).value,
        lowest.value,
        kind([-float(k) for k in range(count)]),
    )
    cells = [cgutils.alloca_once_value(builder, value) for value in starts]
    end = builder.add(first, builder.and_(builder.sub(stop, first), index(-count)))
    with cgutils.for_range_slice(builder, first, end, index(count)) as (position, _):
        visit(position, False)
    with builder.if_then(builder.icmp_signed("<", end, stop)):
        visit(end, True)
    best, place, most = (_Vector(builder, builder.load(cell)) for cell in cells[:3])
    place = largest(whole.where(largest(best) > best, lowest, place))
    offset = builder.fptosi(builder.extract_element(place.value, index(0)), index)
    found = builder.select(
        builder.icmp_signed(">", offset, index(0)),
        index(-1),
        builder.sub(first, offset),
    )
    return found, builder.extract_element(largest(most).value, index(0))
