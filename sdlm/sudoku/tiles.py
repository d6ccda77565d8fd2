"""Transposed copies between the rows of an array and the lanes of a block, 8 by 8 elements at a time.

These functions work only inside kernels, on C-contiguous arrays of unsigned integers.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

TILE_SIZE = 8


def _emit_transpose(builder: Any, vectors: list[Any]) -> list[Any]:
    """Return the transpose of the square matrix `vectors`. Each round interleaves its two halves."""
    half, mask_type = TILE_SIZE // 2, ir.VectorType(ir.IntType(32), TILE_SIZE)
    masks = [mask_type([start + i // 2 + i % 2 * TILE_SIZE for i in range(TILE_SIZE)]) for start in (0, half)]
    for _ in range(half.bit_length()):
        vectors = [builder.shuffle_vector(vectors[i], vectors[half + i], mask) for i in range(half) for mask in masks]
    return vectors


def _emit_addresses(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[list[Any], list[Any]]:
    """Return pointers to the tile's vectors in the array and in the block. Rows past the array's end are its last."""
    rows, first_row, column, block, block_row, lane = arguments
    array = context.make_array(signature.args[0])(context, builder, rows)
    row_count, width = builder.extract_value(array.shape, 0), builder.extract_value(array.shape, 1)
    index_type = row_count.type
    last_row = builder.sub(row_count, index_type(1))

    def emit_vector_address(elements: Any, index: Any) -> Any:
        vector_type = ir.VectorType(elements.type.pointee, TILE_SIZE)
        return builder.bitcast(builder.gep(elements, [index], inbounds=True), vector_type.as_pointer())

    array_addresses, block_addresses = [], []
    for offset in map(index_type, range(TILE_SIZE)):
        row = builder.add(first_row, offset)
        row = builder.select(builder.icmp_signed("<", row, last_row), row, last_row)
        array_addresses.append(emit_vector_address(array.data, builder.add(builder.mul(row, width), column)))
        lanes = builder.gep(block, [builder.add(block_row, offset)], inbounds=True)
        lane_type = block.type.pointee.element.element
        block_addresses.append(emit_vector_address(builder.bitcast(lanes, lane_type.as_pointer()), lane))
    return array_addresses, block_addresses


def _create_signature(rows: Any, block: Any) -> Any:
    if rows.layout != "C" or rows.ndim != 2:
        return None
    return types.none(rows, types.intp, types.intp, block, types.intp, types.intp)


@intrinsic  # type: ignore[untyped-decorator]
def load_tile(_: Any, rows: Any, first_row: Any, column: Any, block: Any, block_row: Any, lane: Any) -> Any:
    """Set `block[block_row + j, lane + i]` to `rows[first_row + i, column + j]`. The last of `rows` is repeated."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        sources, targets = _emit_addresses(context, builder, signature, arguments)
        vectors = [builder.zext(builder.load(source, align=1), targets[0].type.pointee) for source in sources]
        for vector, target in zip(_emit_transpose(builder, vectors), targets, strict=True):
            builder.store(vector, target)

    return _create_signature(rows, block), emit


@intrinsic  # type: ignore[untyped-decorator]
def store_tile(_: Any, rows: Any, first_row: Any, column: Any, block: Any, block_row: Any, lane: Any) -> Any:
    """Set `rows[first_row + i, column + j]` to `block[block_row + j, lane + i]`, for each of `rows` that exists."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        targets, sources = _emit_addresses(context, builder, signature, arguments)
        vectors = _emit_transpose(builder, [builder.load(source) for source in sources])
        # In reverse order, so that the last row's own lane overwrites the lanes past the array's end.
        for vector, target in zip(reversed(vectors), reversed(targets), strict=True):
            builder.store(builder.trunc(vector, target.type.pointee), target, align=1)

    return _create_signature(rows, block), emit
