"""SHA-256 of one message with x86's SHA instructions, which are faster than vector lanes without AVX-512."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_WORDS = ir.VectorType(ir.IntType(32), 4)


def _emit_call(builder: Any, name: str, *values: Any) -> Any:
    function_type = ir.FunctionType(_WORDS, [_WORDS] * len(values))
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}"), values)


def _emit_shuffle(builder: Any, words: Sequence[Any], indices: list[int]) -> Any:
    return builder.shuffle_vector(words[0], words[1], _WORDS(indices))


def _emit_load(builder: Any, vectors: Any, index: int) -> Any:
    return builder.load(cgutils.gep_inbounds(builder, vectors, index), align=4)


def _emit_rounds(builder: Any, state: list[Any], block: Any, round_constants: Any) -> list[Any]:
    """Return `state`, the words FEBA and HGDC, after the compression of `block`. Each step is four rounds."""
    feba, hgdc = state
    schedule = [_emit_call(builder, "bswap.v4i32", _emit_load(builder, block, index)) for index in range(4)]
    for step in range(16):
        if step >= 4:
            words = _emit_call(builder, "x86.sha256msg1", schedule[-4], schedule[-3])
            words = builder.add(words, _emit_shuffle(builder, schedule[-2:], [1, 2, 3, 4]))
            schedule.append(_emit_call(builder, "x86.sha256msg2", words, schedule[-1]))
        words = builder.add(schedule[step], _emit_load(builder, round_constants, step))
        hgdc = _emit_call(builder, "x86.sha256rnds2", hgdc, feba, words)
        feba = _emit_call(builder, "x86.sha256rnds2", feba, hgdc, _emit_shuffle(builder, [words] * 2, [2, 3, 2, 3]))
    return [builder.add(state[0], feba), builder.add(state[1], hgdc)]


@intrinsic  # type: ignore[untyped-decorator]
def compress_message_block(_: Any, state: Any, block: Any, round_constants: Any) -> Any:
    """Update the 8 words of `state` with the first 16 words of `block`. All are contiguous arrays of uint32."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        state, block, round_constants = (
            builder.bitcast(context.make_array(array_type)(context, builder, array).data, _WORDS.as_pointer())
            for array_type, array in zip(signature.args, arguments, strict=True)
        )
        words = [_emit_load(builder, state, index) for index in range(2)]
        words = [_emit_shuffle(builder, words, indices) for indices in ([5, 4, 1, 0], [7, 6, 3, 2])]
        words = _emit_rounds(builder, words, block, round_constants)
        for index, indices in enumerate(([3, 2, 7, 6], [1, 0, 5, 4])):
            builder.store(_emit_shuffle(builder, words, indices), cgutils.gep_inbounds(builder, state, index), align=4)

    return types.none(state, block, round_constants), emit
