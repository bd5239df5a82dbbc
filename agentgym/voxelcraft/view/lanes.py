"""Arithmetic on several pixels at once, as LLVM's vectors, which it can compile for any processor.

It does not vectorise the renderer's inner loop by itself, because a texture might overlap the film in memory.
Each lane rounds exactly as a single number does, so the pixels do not depend on the processor.
"""

import functools
from collections.abc import Callable
from typing import Any

from agentgym.errors import require

numba, ir = require("numba", "minecraft"), require("llvmlite.ir", "minecraft")

LANES = 8
FLOAT64, FLOAT32, INT32 = ir.DoubleType(), ir.FloatType(), ir.IntType(32)

Builder = Any  # llvmlite's IRBuilder
Value = Any  # a value in the code that it builds


def vectorised(function: Callable[..., None]) -> Callable[..., None]:
    """A helper of compiled functions. It runs while they compile, and its `Lanes` write their code.

    It gets a builder and then the caller's arguments, with each array as `Memory`.
    """

    @functools.wraps(function)
    def typed(_: object, *kinds: Any) -> Any:
        return numba.void(*kinds), generate

    def generate(context: Any, builder: Builder, signature: Any, values: list[Value]) -> None:
        def opened(kind: Any, value: Value) -> Any:
            if isinstance(kind, numba.types.BaseTuple):
                return [opened(part, builder.extract_value(value, index)) for index, part in enumerate(kind)]
            if isinstance(kind, numba.types.Array):
                data = context.make_array(kind)(context, builder, value).data
                return Memory(builder, data, context.get_data_type(kind.dtype))
            return value

        function(builder, *map(opened, signature.args, values))

    return numba.extending.intrinsic(typed)


def _operator(on_floats: str, on_integers: str, *comparison: str) -> Callable[["Lanes", Any], "Lanes"]:
    def apply(self: "Lanes", other: Any) -> "Lanes":
        instruction = on_integers if isinstance(self.vector.type.element, ir.IntType) else on_floats
        return self.emit(instruction, *comparison, self.vector, self.filled(other).vector)

    return apply


class Lanes:
    """A vector. An operator's other side is a vector, a value or a Python number of the same type."""

    def __init__(self, builder: Builder, vector: Value) -> None:
        self.builder, self.vector = builder, vector

    @classmethod
    def counting(cls, builder: Builder, first: Value) -> "Lanes":
        return cls(builder, ir.VectorType(first.type, LANES)(list(range(LANES)))) + first

    __add__ = _operator("fadd", "add")
    __mul__ = _operator("fmul", "mul")
    __truediv__ = _operator("fdiv", "udiv")
    __gt__ = _operator("fcmp_ordered", "icmp_unsigned", ">")
    __lt__ = _operator("fcmp_ordered", "icmp_unsigned", "<")
    __and__ = _operator("and_", "and_")
    __or__ = _operator("or_", "or_")
    __lshift__ = _operator("shl", "shl")
    __rshift__ = _operator("lshr", "lshr")

    def filled(self, value: Any) -> "Lanes":
        """Lanes of this type that all hold `value`."""
        if isinstance(value, Lanes):
            return value
        kind = self.vector.type
        scalar = value if isinstance(value, ir.Value) else kind.element(value)
        first = self.builder.insert_element(kind(None), scalar, INT32(0))
        return self.emit("shuffle_vector", first, first, ir.VectorType(INT32, LANES)(None))

    def to(self, element: Any) -> "Lanes":
        """From floats of the other size, or from any floats to integers."""
        instruction = {FLOAT64: "fpext", FLOAT32: "fptrunc", INT32: "fptosi"}[element]
        return self.emit(instruction, self.vector, ir.VectorType(element, LANES))

    def where(self, mask: "Lanes", otherwise: Any) -> "Lanes":
        return self.emit("select", mask.vector, self.vector, self.filled(otherwise).vector)

    def any(self) -> Value:
        bits = self.builder.bitcast(self.vector, ir.IntType(LANES))
        return self.builder.icmp_unsigned("!=", bits, bits.type(0))

    def emit(self, instruction: str, *operands: Any) -> "Lanes":
        return Lanes(self.builder, getattr(self.builder, instruction)(*operands))


class Memory:
    """A contiguous array, as if flat. An index stands for the lanes from there on. No bound is checked."""

    def __init__(self, builder: Builder, data: Value, element: Any) -> None:
        self._builder, self._data, self._kind = builder, data, ir.VectorType(element, LANES)

    def __getitem__(self, first: Value) -> Lanes:
        return Lanes(self._builder, self._builder.load(self._address(first), align=1))

    def __setitem__(self, first: Value, lanes: Lanes) -> None:
        self._builder.store(lanes.vector, self._address(first), align=1)

    def take(self, first: Value, offsets: Lanes) -> Lanes:
        builder, found = self._builder, self._kind(None)
        table = builder.gep(self._data, [first])
        for lane in map(INT32, range(LANES)):
            entry = builder.gep(table, [builder.extract_element(offsets.vector, lane)])
            found = builder.insert_element(found, builder.load(entry), lane)
        return Lanes(builder, found)

    def _address(self, first: Value) -> Value:
        return self._builder.bitcast(self._builder.gep(self._data, [first]), self._kind.as_pointer())
