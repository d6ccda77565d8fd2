"""Vector types for Numba, so that a kernel can apply one rule to many puzzles at once.

A `Lanes` value is 512 bits: 32 lanes of 16 bits, or 16 lanes of 32. LLVM maps it onto whatever vector registers the
processor has, with the same results everywhere. Arithmetic wraps, comparisons are unsigned and give all ones or zero,
and an integer operand is broadcast to every lane. The functions here work only inside kernels. `where`, `minimum` and
`maximum` behave like NumPy's.

Without AVX-512 a value needs two or four registers. Code with many live values avoids spills by running on one *slice*
of the lanes at a time, which is one register wide.
"""

import operator
from collections.abc import Callable
from typing import Any, Protocol, overload

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, models, register_model

from .jit import get_cpu_features

LANES, WIDE_LANES = 32, 16
SLICE_COUNT = 1 if "+avx512bw" in get_cpu_features() else 2 if "+avx2" in get_cpu_features() else 4
SLICE_LANES = LANES // SLICE_COUNT
_IS_AVX2 = SLICE_COUNT == 2
BIT_WEIGHT = 16 if _IS_AVX2 else 1  # the unit of `weigh_bits`


class Lanes(Protocol):
    def __and__(self, other: Lanes | int) -> Lanes: ...
    def __or__(self, other: Lanes | int) -> Lanes: ...
    def __xor__(self, other: Lanes | int) -> Lanes: ...
    def __add__(self, other: Lanes | int) -> Lanes: ...
    def __sub__(self, other: Lanes | int) -> Lanes: ...
    def __mul__(self, other: Lanes | int) -> Lanes: ...
    def __lshift__(self, other: Lanes | int) -> Lanes: ...
    def __rshift__(self, other: Lanes | int) -> Lanes: ...
    def __eq__(self, other: Lanes | int) -> Lanes: ...  # type: ignore[override]
    def __lt__(self, other: Lanes | int) -> Lanes: ...
    def __le__(self, other: Lanes | int) -> Lanes: ...
    def __gt__(self, other: Lanes | int) -> Lanes: ...
    def __invert__(self) -> Lanes: ...
    def __neg__(self) -> Lanes: ...


class Block(Protocol):
    """Uninitialized rows of lanes on the stack. `block[row]` is a vector and `block[row, lane]` an integer."""

    @overload
    def __getitem__(self, row: int) -> Lanes: ...
    @overload
    def __getitem__(self, row: tuple[int, int]) -> int: ...
    def __setitem__(self, row: int | tuple[int, int], value: Lanes | int) -> None: ...


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, bits: int, count: int) -> None:
        super().__init__(f"Lanes{bits}x{count}")
        self.vector = ir.VectorType(ir.IntType(bits), count)
        self.row = ir.ArrayType(self.vector, 512 // (bits * count))  # a slice keeps the row stride of its block


class _BlockType(types.Type):  # type: ignore[misc]
    def __init__(self, lanes: _LanesType) -> None:
        super().__init__(f"Block({lanes})")
        self.lanes = lanes


register_model(_LanesType)(lambda manager, value_type: models.PrimitiveModel(manager, value_type, value_type.vector))
register_model(_BlockType)(
    lambda manager, value_type: models.PrimitiveModel(manager, value_type, value_type.lanes.row.as_pointer())
)
_NARROW, _WIDE, _SLICE = _LanesType(16, LANES), _LanesType(32, WIDE_LANES), _LanesType(16, SLICE_LANES)


def _register_function[F: Callable[..., Any]](
    function: F, argument_types: tuple[Any, ...], get_result_type: Callable[..., Any], emit: Callable[..., Any]
) -> F:
    """Register `function` with Numba for `argument_types`.

    `get_result_type` maps the arguments' types to the result's, and `emit` generates the LLVM instructions.
    """

    class Typing(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, arguments: tuple[Any, ...], _: Any) -> Any:
            if len(arguments) == len(argument_types) and all(map(isinstance, arguments, argument_types, strict=True)):
                return signature(get_result_type(*arguments), *arguments)
            return None

    infer_global(function, types.Function(Typing))
    lower_builtin(function, *argument_types)(
        lambda _, builder, call_signature, values: emit(builder, call_signature, *values)
    )
    return function


def _declare_builtin[F: Callable[..., Any]](
    argument_types: tuple[Any, ...], get_result_type: Callable[..., Any], emit: Callable[..., Any]
) -> Callable[[F], F]:
    return lambda declaration: _register_function(declaration, argument_types, get_result_type, emit)


def _get_first_type(value_type: Any, *_: Any) -> Any:
    return value_type


def _emit_resize(builder: Any, value: Any, value_type: Any) -> Any:
    return (builder.trunc if value.type.width > value_type.width else builder.zext)(value, value_type)


def _emit_broadcast(builder: Any, value: Any, vector: Any) -> Any:
    """Return `value` if it is a vector, and otherwise a `vector` with that integer in every lane."""
    if isinstance(value.type, ir.VectorType):
        return value
    first_lane = builder.insert_element(vector(None), _emit_resize(builder, value, vector.element), ir.IntType(32)(0))
    return builder.shuffle_vector(first_lane, first_lane, ir.VectorType(ir.IntType(32), vector.count)(None))


def _emit_is_nonzero(builder: Any, value: Any) -> Any:
    return builder.icmp_unsigned("!=", value, value.type(None))


def _emit_intrinsic(builder: Any, name: str, *values: Any) -> Any:
    value_type = values[0].type
    suffix = f"v{value_type.count}{value_type.element}" if isinstance(value_type, ir.VectorType) else value_type
    function_type = ir.FunctionType(value_type, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}.{suffix}"), values)


def _register_binary_operators(functions: tuple[Any, ...], emit: Callable[[Any, Any, Any], Any]) -> None:
    def emit_with_broadcast(builder: Any, _: Any, x: Any, y: Any) -> Any:
        return emit(builder, x, _emit_broadcast(builder, y, x.type))

    for function in functions:
        for other in (_LanesType, types.Integer):
            _register_function(function, (_LanesType, other), _get_first_type, emit_with_broadcast)


def _create_comparison_emitter(symbol: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, x, y: builder.sext(builder.icmp_unsigned(symbol, x, y), x.type)


def _emit_address(builder: Any, block: Any, index: Any) -> Any:
    if isinstance(index.type, ir.IntType):
        return builder.gep(block, [_emit_resize(builder, index, cgutils.intp_t), cgutils.intp_t(0)], inbounds=True)
    row, lane = cgutils.unpack_tuple(builder, index)
    start = builder.bitcast(_emit_address(builder, block, row), block.type.pointee.element.element.as_pointer())
    return builder.gep(start, [_emit_resize(builder, lane, cgutils.intp_t)], inbounds=True)


def _emit_load(builder: Any, _: Any, block: Any, index: Any) -> Any:
    value = builder.load(_emit_address(builder, block, index))
    return value if isinstance(value.type, ir.VectorType) else builder.zext(value, ir.IntType(64))


def _emit_store(builder: Any, _: Any, block: Any, index: Any, value: Any) -> Any:
    address = _emit_address(builder, block, index)
    emit_conversion = _emit_broadcast if isinstance(address.type.pointee, ir.VectorType) else _emit_resize
    builder.store(emit_conversion(builder, value, address.type.pointee), address)
    return cgutils.voidptr_t(None)


def _emit_allocation(builder: Any, call_signature: Any, _: Any) -> Any:
    row = call_signature.return_type.lanes.row
    return builder.bitcast(
        cgutils.alloca_once(builder, ir.ArrayType(row, call_signature.args[0].literal_value)), row.as_pointer()
    )


_register_binary_operators((operator.and_, operator.iand), ir.IRBuilder.and_)
_register_binary_operators((operator.or_, operator.ior), ir.IRBuilder.or_)
_register_binary_operators((operator.xor, operator.ixor), ir.IRBuilder.xor)
_register_binary_operators((operator.add, operator.iadd), ir.IRBuilder.add)
_register_binary_operators((operator.sub, operator.isub), ir.IRBuilder.sub)
_register_binary_operators((operator.mul, operator.imul), ir.IRBuilder.mul)
_register_binary_operators((operator.lshift,), ir.IRBuilder.shl)
_register_binary_operators((operator.rshift,), ir.IRBuilder.lshr)
for _operator, _symbol in ((operator.eq, "=="), (operator.lt, "<"), (operator.le, "<="), (operator.gt, ">")):
    _register_binary_operators((_operator,), _create_comparison_emitter(_symbol))
_register_function(operator.invert, (_LanesType,), _get_first_type, lambda builder, _, x: builder.not_(x))
_register_function(operator.neg, (_LanesType,), _get_first_type, lambda builder, _, x: builder.sub(x.type(None), x))
_register_function(operator.getitem, (_BlockType, types.Integer), lambda block, _: block.lanes, _emit_load)
_register_function(operator.getitem, (_BlockType, types.BaseTuple), lambda *_: types.int64, _emit_load)
for _index_and_value_types in (
    (types.Integer, _LanesType),
    (types.Integer, types.Integer),
    (types.BaseTuple, types.Integer),
):
    _register_function(operator.setitem, (_BlockType, *_index_and_value_types), lambda *_: types.none, _emit_store)

_KERNEL_ONLY_MESSAGE = "vector operations exist only inside kernels"


@_declare_builtin((types.IntegerLiteral,), lambda _: _BlockType(_NARROW), _emit_allocation)
def allocate_block(row_count: int) -> Block:
    """Return `row_count` (a compile-time constant) rows of 16-bit lanes."""
    raise TypeError(_KERNEL_ONLY_MESSAGE)


@_declare_builtin((types.IntegerLiteral,), lambda _: _BlockType(_WIDE), _emit_allocation)
def allocate_wide_block(row_count: int) -> Block:
    """Return `row_count` (a compile-time constant) rows of 32-bit lanes."""
    raise TypeError(_KERNEL_ONLY_MESSAGE)


@_declare_builtin(
    (types.Integer,), lambda _: _NARROW, lambda builder, _, x: _emit_broadcast(builder, x, _NARROW.vector)
)
def broadcast_scalar(value: int) -> Lanes:
    """Return `value` in every 16-bit lane."""
    raise TypeError(_KERNEL_ONLY_MESSAGE)


@_declare_builtin((types.IntegerLiteral,), lambda _: _BlockType(_SLICE), _emit_allocation)
def allocate_slice(row_count: int) -> Block:
    """Return `row_count` (a compile-time constant) rows of SLICE_LANES 16-bit lanes."""
    raise TypeError(_KERNEL_ONLY_MESSAGE)


def _emit_slice(builder: Any, _: Any, block: Any, index: Any) -> Any:
    first_slice = builder.bitcast(block, _SLICE.vector.as_pointer())
    return builder.bitcast(builder.gep(first_slice, [index], inbounds=True), _SLICE.row.as_pointer())


@_declare_builtin((_BlockType, types.Integer), lambda *_: _BlockType(_SLICE), _emit_slice)
def get_slice(block: Block, index: int) -> Block:
    """Return a view of SLICE_LANES of the 16-bit lanes of `block`, from lane `index * SLICE_LANES`."""
    raise TypeError(_KERNEL_ONLY_MESSAGE)


@_declare_builtin((types.Integer,), lambda _: _SLICE, lambda builder, _, x: _emit_broadcast(builder, x, _SLICE.vector))
def broadcast_to_slice(value: int) -> Lanes:
    """Return `value` in every lane of a slice."""
    raise TypeError(_KERNEL_ONLY_MESSAGE)


def _emit_select(builder: Any, _: Any, condition: Any, if_nonzero: Any, if_zero: Any) -> Any:
    return builder.select(_emit_is_nonzero(builder, condition), if_nonzero, if_zero)


@_declare_builtin((_LanesType,) * 3, _get_first_type, _emit_select)
def where(condition: Lanes, if_nonzero: Lanes, if_zero: Lanes) -> Lanes:
    raise TypeError(_KERNEL_ONLY_MESSAGE)


@_declare_builtin((_LanesType,), _get_first_type, lambda builder, _, x: _emit_intrinsic(builder, "ctpop", x))
def count_bits(bits: Lanes) -> Lanes:
    """Return the number of set bits in each lane."""
    raise TypeError(_KERNEL_ONLY_MESSAGE)


def _emit_bit_weight(builder: Any, _: Any, bits: Any) -> Any:
    if not _IS_AVX2:
        return _emit_intrinsic(builder, "ctpop", bits)
    # LLVM's count takes 9 instructions on AVX2, and this takes 3. A table maps each byte's low four bits to 16 times
    # their count, minus their value. Adding the byte cancels that value, and adds 16 for bit 4.
    byte_vector = ir.VectorType(ir.IntType(8), 32)

    def emit_avx2_call(name: str, result_type: Any, *values: Any) -> Any:
        function_type = ir.FunctionType(result_type, [byte_vector, byte_vector])
        return builder.call(cgutils.get_or_insert_function(builder.module, function_type, f"llvm.x86.{name}"), values)

    table, as_bytes = byte_vector([16 * n.bit_count() - n for n in range(16)] * 2), builder.bitcast(bits, byte_vector)
    byte_counts = builder.add(emit_avx2_call("avx2.pshuf.b", byte_vector, table, as_bytes), as_bytes)
    return emit_avx2_call("avx2.pmadd.ub.sw", bits.type, byte_counts, byte_vector(1))


@_declare_builtin((_LanesType,), _get_first_type, _emit_bit_weight)
def weigh_bits(bits: Lanes) -> Lanes:
    """Return BIT_WEIGHT times the number of set bits in each lane of a slice. Only those of 0x1F1F may be set."""
    raise TypeError(_KERNEL_ONLY_MESSAGE)


@_declare_builtin((_LanesType,) * 2, _get_first_type, lambda builder, _, x, y: _emit_intrinsic(builder, "umin", x, y))
def minimum(x: Lanes, y: Lanes) -> Lanes:
    raise TypeError(_KERNEL_ONLY_MESSAGE)


@_declare_builtin((_LanesType,) * 2, _get_first_type, lambda builder, _, x, y: _emit_intrinsic(builder, "umax", x, y))
def maximum(x: Lanes, y: Lanes) -> Lanes:
    raise TypeError(_KERNEL_ONLY_MESSAGE)


def _emit_lane_mask(builder: Any, _: Any, condition: Any) -> Any:
    return builder.zext(
        builder.bitcast(_emit_is_nonzero(builder, condition), ir.IntType(condition.type.count)), ir.IntType(64)
    )


@_declare_builtin((_LanesType,), lambda _: types.int64, _emit_lane_mask)
def pack_lane_mask(condition: Lanes) -> int:
    """Return an integer with bit i set if lane i of `condition` is nonzero."""
    raise TypeError(_KERNEL_ONLY_MESSAGE)


def _emit_trailing_zero_count(builder: Any, _: Any, bits: Any) -> Any:
    return _emit_intrinsic(builder, "cttz", _emit_resize(builder, bits, ir.IntType(64)), cgutils.false_bit)


@_declare_builtin((types.Integer,), lambda _: types.int64, _emit_trailing_zero_count)
def find_lowest_bit(bits: int) -> int:
    """Return the index of the lowest set bit of `bits`."""
    raise TypeError(_KERNEL_ONLY_MESSAGE)
