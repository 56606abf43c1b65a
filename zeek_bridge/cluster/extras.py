"""The optional dependencies, by the extra that installs them."""

from importlib.util import find_spec

from zeek_bridge.errors import UserError, install_hint

MODULES = {
    "kafka": ("confluent_kafka",),
    "registry": ("fsspec",),
    "spark": ("pyspark", "pandas", "pyarrow"),
}


def require(*extras: str) -> None:
    if missing := [extra for extra in extras if not all(map(find_spec, MODULES[extra]))]:
        raise UserError(f"this needs more packages: {install_hint(*missing)}")
