"""The processor's prefetch instruction, which numba does not offer."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_CACHE_LINE_BYTES = 64
_FOR_WRITING, _KEEP_CLOSE, _IS_DATA = map(cgutils.int32_t, (1, 3, 1))
_SIGNATURE = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])


@intrinsic(prefer_literal=True)
def prefetch(_: Any, array: Any, start: Any, count: Any) -> Any:
    """In a kernel, starts to load `count` items from `array[start]` on. It cannot fault."""
    size = array.dtype.size * count.literal_value

    def emit(context: Any, builder: ir.IRBuilder, _: Any, arguments: list[ir.Value]) -> None:
        instruction = cgutils.get_or_insert_function(builder.module, _SIGNATURE, "llvm.prefetch.p0")
        first = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        for offset in (*range(0, size, _CACHE_LINE_BYTES), size - 1):
            address = cgutils.pointer_add(builder, first, offset, cgutils.voidptr_t)
            builder.call(instruction, [address, _FOR_WRITING, _KEEP_CLOSE, _IS_DATA])

    return types.void(array, start, count), emit
