"""numba's `njit`, with each release's compiled kernels cached apart.

numba notices a change only in a kernel's own file. After an upgrade that changed a function which the kernel
calls, it would go on running the old code.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from zeek_bridge.release import VERSION

F = TypeVar("F", bound=Callable[..., Any])


def njit(**options: Any) -> Callable[[F], F]:
    def compiled(function: F) -> F:
        if options.get("cache"):
            function.__qualname__ += f"_{VERSION}"  # Cache files are named after it.
        return cast(F, numba.njit(**options)(function))

    return compiled
