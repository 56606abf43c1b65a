"""Puts off importing a package's modules until something in them is called.

river and numba import much of scipy for learners and kernels that we never use. That takes 0.3 s and 75 MB.
"""

import pkgutil
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class Deferral(MetaPathFinder, Loader):
    """While it is in force, any module within the package imports as a stand-in. The first call ends it."""

    def __init__(self, package: str) -> None:
        self._package = __import__(package)

    def begin(self) -> None:
        sys.meta_path.insert(0, self)

    def end(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        for namespace in (sys.modules, vars(self._package)):
            for name in [name for name, value in dict(namespace).items() if isinstance(value, _StandIn)]:
                del namespace[name]

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        is_within = name.startswith(f"{self._package.__name__}.")
        return ModuleSpec(name, self, is_package=True) if is_within else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _StandIn(spec.name, self)

    def exec_module(self, module: ModuleType) -> None:
        pass


class _StandIn(ModuleType):
    """For a module, or for anything within one."""

    def __init__(self, name: str, deferral: Deferral) -> None:
        super().__init__(name)
        self._deferral = deferral

    def __getattr__(self, name: str) -> Any:
        if name == "__pyx_capi__":  # How compiled code asks for a Cython module's functions.
            return getattr(self._real(), name)
        if name.startswith("__"):
            raise AttributeError(name)
        return _StandIn(f"{self.__name__}.{name}", self._deferral)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._real()(*arguments, **keywords)

    def _real(self) -> Any:
        self._deferral.end()
        return pkgutil.resolve_name(self.__name__)
