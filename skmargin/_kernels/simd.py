"""The two operations that LLVM does not vectorise well by itself.

Each is defined by its Python body, which also serves when compilation is off. Compiled
code gets the instructions generated below it. BLAS cannot take their place: it has no
distance by subtraction, and repacking its operand makes a call for four rows several
times slower.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from skmargin._utils.scans import VECTOR_BYTES
from skmargin._utils.typing import Pointer

ROWS = 4  # a tile's rows; with two vectors each, their sums fill the FMA pipeline
LANES = VECTOR_BYTES // 2  # points in a group of a panel
RUN = 64  # features are summed in runs, which keeps the rounding bound small
EXP2_ROUNDINGS = 8  # `exp2` is within this many unit roundoffs of the truth, for x <= 0


def measure(
    rows: Pointer,
    panel: Pointer,
    out: Pointer,
    stride: int,
    width: int,
    groups: int,
    subtract: bool,
) -> None:
    """Write squared distances, or else dot products, to out[row * stride + point].

    `rows` is (ROWS, width), and `panel` (groups, width, LANES).
    """
    points = panel[: groups * width * LANES].reshape(groups, width, LANES)
    for row in range(ROWS):
        x = rows[row * width : (row + 1) * width, None]
        terms = (points - x) ** 2 if subtract else points * x
        out[row * stride :][: groups * LANES] = terms.sum(axis=1).ravel()


def exp2(x: Any) -> Any:
    """Return 2**x for x <= 0, or a negligible number in place of a subnormal one."""
    return np.exp2(max(x, type(x)(-100 if type(x) is np.float32 else -900)))


type_callable(measure)(lambda context: lambda a, b, c, d, e, f, g: types.none)
type_callable(exp2)(lambda context: lambda x: x)


@lower_builtin(measure, *[types.Any] * 7)
def _generate_measure(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    rows, panel, out, stride, width, groups, subtract = values
    size = signature.args[0].dtype.bitwidth // 8
    count, index = VECTOR_BYTES // size, stride.type
    real = context.get_value_type(signature.args[0].dtype)
    vector = ir.VectorType(real, count)
    cells = [(row, half) for row in range(ROWS) for half in range(2)]
    partial, total = (
        {cell: cgutils.alloca_once(builder, vector) for cell in cells} for _ in range(2)
    )

    def at(base: Any, *offsets: Any, kind: Any = vector) -> Any:
        for offset in offsets:
            base = builder.gep(base, [offset], source_etype=real)
        return builder.bitcast(base, kind.as_pointer())

    def accumulate(cell: Any, term: Any) -> None:
        builder.store(builder.fadd(builder.load(cell), term, flags=["contract"]), cell)

    def add_feature(first: Any, feature: Any, differences: bool) -> None:
        place = builder.mul(feature, index(LANES))
        points = [
            builder.load(at(panel, first, place, index(half * count)), align=size)
            for half in range(2)
        ]
        for row in range(ROWS):
            x = builder.load(
                at(rows, builder.mul(width, index(row)), feature, kind=real)
            )
            x = builder.insert_element(vector(None), x, index(0))
            x = builder.shuffle_vector(x, x, ir.VectorType(ir.IntType(32), count)(None))
            for half, z in enumerate(points):
                pair = [builder.fsub(z, x)] * 2 if differences else [z, x]
                accumulate(partial[row, half], builder.fmul(*pair, flags=["contract"]))

    def measure_lanes(group: Any, lane: int, differences: bool) -> None:
        point = builder.mul(group, index(LANES))
        first = builder.add(builder.mul(point, width), index(lane))
        for cell in cells:
            builder.store(vector(None), total[cell])
        with cgutils.for_range_slice(builder, index(0), width, index(RUN)) as (
            start,
            _,
        ):
            stop = builder.add(start, index(RUN))
            stop = builder.select(builder.icmp_signed("<", stop, width), stop, width)
            for cell in cells:
                builder.store(vector(None), partial[cell])
            with cgutils.for_range(builder, stop, start) as loop:
                add_feature(first, loop.index, differences)
            for cell in cells:
                accumulate(total[cell], builder.load(partial[cell]))
        for row, half in cells:
            offsets = builder.mul(stride, index(row)), point, index(lane + half * count)
            builder.store(builder.load(total[row, half]), at(out, *offsets), align=size)

    with builder.if_else(subtract) as branches:
        for branch, differences in zip(branches, (True, False), strict=True):
            with branch, cgutils.for_range(builder, groups) as loop:
                for lane in range(0, LANES, 2 * count):
                    measure_lanes(loop.index, lane, differences)
    return context.get_dummy_value()


@lower_builtin(exp2, types.Float)
def _generate_exp2(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    # 2**x = 2**k * 2**f for the nearest integer k. Taylor's series for |f| <= 1/2 is
    # cut at under 3 roundoffs, and Horner's rule adds under 5.
    (x,) = values
    real, info = x.type, np.finfo(signature.return_type.name)
    least, degree = (-100, 6) if info.bits == 32 else (-900, 13)
    x = builder.select(builder.fcmp_ordered(">", real(least), x), real(least), x)
    # Adding this leaves k, with the exponent's bias, in the lowest bits.
    rounder = real(1.5 * 2**info.nmant + info.maxexp - 1)
    k = builder.fadd(x, rounder)
    f = builder.fsub(x, builder.fsub(k, rounder))
    series = real(math.log(2) ** degree / math.factorial(degree))
    for power in reversed(range(degree)):
        term = real(math.log(2) ** power / math.factorial(power))
        series = builder.fmul(series, f, flags=["contract"])
        series = builder.fadd(series, term, flags=["contract"])
    bits = ir.IntType(info.bits)
    scale = builder.shl(builder.bitcast(k, bits), bits(info.nmant))
    return builder.fmul(series, builder.bitcast(scale, real))
