"""Networks and names, as analysts type them. In the standard spelling only a network has a slash."""

import re
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address, ip_network

from zeek_bridge.errors import UserError

_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)+[a-z][a-z0-9-]{1,62}")
_address, _network = lru_cache(1024)(ip_address), lru_cache(1024)(ip_network)


def as_network(text: str, *, strict: bool = True) -> str:
    """Strictly, 10.1.2.3/8 is refused: it may be a slip for one host, and would silence sixteen million."""
    try:
        return str(ip_network(text.strip(), strict))
    except ValueError as error:
        raise UserError(f"{error}; give an address, or a network such as 10.1.0.0/16") from error


def as_place(text: str, *, strict: bool = True) -> str:
    """A network or a name."""
    if re.search(r":(?!//)|^[\d\s./]*$", text):
        return as_network(text, strict=strict)
    with suppress(UnicodeError):
        if name := as_name(text.strip().removeprefix("*").strip(".").encode("idna").decode()):
            return name
    raise UserError(f"{text[:80]!r} is no address, network or name such as example.com")


def as_name(text: str) -> str | None:
    """None unless it is a plain domain name, which is safe in a rule or a table."""
    return text.lower() if text.isascii() and len(text) <= 253 and _NAME.fullmatch(text.lower()) else None


def is_within(address: str, network: str) -> bool:
    try:
        return _address(address) in _network(network)
    except ValueError:
        return False
