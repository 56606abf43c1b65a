"""Processor instructions that numba does not offer, for use in kernels.

They are written in LLVM's own terms, so each processor gets the nearest that it has. Like indexing, they
check bounds only where the kernel does.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils as _cgutils
from numba.extending import intrinsic

from zeek_bridge.kernels import njit

cgutils: Any = _cgutils  # It has no type annotations.

SPAN_BYTES = 64  # What `positions_of` looks at.
CACHE_LINE_BYTES = 64

# For code that reads log text, which is hostile: every index is checked. A check that can raise would keep
# numba from dropping its reference counts, at twice the cost, so the inlined helpers have none.
kernel = njit(cache=True, nogil=True, boundscheck=True, error_model="numpy")
inlined = njit(cache=True, forceinline=True, boundscheck=True, _nrt=False)


_FOR_WRITING, _KEEP_CLOSE, _IS_DATA = map(cgutils.int32_t, (1, 3, 1))
_PREFETCH = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
_WORD, _SPAN = ir.IntType(64), ir.VectorType(cgutils.int8_t, SPAN_BYTES)


def _place(context: Any, builder: ir.IRBuilder, call: Any, arguments: list[Any], kind: ir.Type) -> ir.Value:
    """A pointer to `text[start]`, where those are the call's first two arguments."""
    text, start = context.make_array(call.args[0])(context, builder, arguments[0]), arguments[1]
    if context.enable_boundscheck:
        for offset in (0, context.get_abi_sizeof(kind) - 1):
            cgutils.do_boundscheck(context, builder, builder.add(start, start.type(offset)), text.nitems)
    return builder.bitcast(builder.gep(text.data, [start]), kind.as_pointer())


@intrinsic(prefer_literal=True)
def _prefetch(_: Any, array: Any, start: Any, count: Any) -> Any:
    """Starts to load `count` items from `array[start]` on. It cannot fault."""
    size = array.dtype.size * count.literal_value

    def emit(context: Any, builder: ir.IRBuilder, call: Any, arguments: list[Any]) -> None:
        instruction = cgutils.get_or_insert_function(builder.module, _PREFETCH, "llvm.prefetch.p0")
        first = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        for offset in (*range(0, size, CACHE_LINE_BYTES), size - 1):
            address = cgutils.pointer_add(builder, first, offset, cgutils.voidptr_t)
            builder.call(instruction, [address, _FOR_WRITING, _KEEP_CLOSE, _IS_DATA])

    return types.void(array, types.intp, count), emit


@intrinsic
def _word_at(_: Any, text: Any, start: Any) -> Any:
    """The eight bytes from `text[start]` on, the first in the lowest place."""

    def emit(context: Any, builder: ir.IRBuilder, call: Any, arguments: list[Any]) -> ir.Value:
        return builder.load(_place(context, builder, call, arguments, _WORD), align=1)

    return types.uint64(text, types.intp), emit


@intrinsic
def _put_word(_: Any, text: Any, start: Any, word: Any) -> Any:
    """The inverse of `word_at`."""

    def emit(context: Any, builder: ir.IRBuilder, call: Any, arguments: list[Any]) -> None:
        builder.store(arguments[2], _place(context, builder, call, arguments, _WORD), align=1)

    return types.void(text, types.intp, types.uint64), emit


@intrinsic
def _word_in_memory(_: Any, address: Any) -> Any:
    """The eight bytes at an address. Nothing checks it."""

    def emit(context: Any, builder: ir.IRBuilder, call: Any, arguments: list[Any]) -> ir.Value:
        return builder.load(builder.inttoptr(arguments[0], _WORD.as_pointer()), align=1)

    return types.uint64(types.int64), emit


@intrinsic(prefer_literal=True)
def _positions_of(_: Any, text: Any, start: Any, byte: Any) -> Any:
    """A bit for each of the SPAN_BYTES from `text[start]` on, set where it is the constant `byte`."""

    def emit(context: Any, builder: ir.IRBuilder, call: Any, arguments: list[Any]) -> ir.Value:
        span = builder.load(_place(context, builder, call, arguments, _SPAN), align=1)
        return builder.bitcast(builder.icmp_unsigned("==", span, _SPAN(byte.literal_value)), _WORD)

    return types.uint64(text, types.intp, byte), emit


@intrinsic
def _lowest_bit(_: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set, or 64."""
    return types.int64(types.uint64), lambda _, builder, __, arguments: builder.cttz(
        *arguments, cgutils.false_bit
    )


@intrinsic
def _count_bits(_: Any, bits: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, arguments: builder.ctpop(*arguments)


# Callers leave out the first parameter, which a type checker cannot know.
prefetch: Any = _prefetch
word_at: Any = _word_at
put_word: Any = _put_word
word_in_memory: Any = _word_in_memory
positions_of: Any = _positions_of
lowest_bit: Any = _lowest_bit
count_bits: Any = _count_bits
