"""What programs say in their look-ups, handshakes and requests, as data. Every name in it is invented."""

import random
import string
from dataclasses import dataclass
from functools import cache

import polars as pl

Texts = tuple[str, ...]  # Templates, each as likely as the next. An empty one stands for an unset field.

VARIANTS = 4096  # Of the templates that have blanks.


@dataclass(frozen=True)
class Dialect:
    """In a template, `{word}` is a word, and `{hex:8}`, `{digits:3}` or `{token:20}` so many characters."""

    prefixes: Texts = ("",)  # Before the server's domain.
    is_named: bool = True  # Or else it goes to a bare address, with no look-up.
    query_types: Texts = ("A",)
    agents: Texts = ("",)  # A client keeps to one.
    method: str = "GET"
    paths: Texts = ("/",)
    reply_types: Texts = ("text/plain",)
    referred_share: float = 0.0
    handshakes: Texts = ("TLSv13 TLS_AES_256_GCM_SHA384 x25519",)  # Version, cipher, curve, next protocol.
    self_signed_as: str = ""  # The subject of such a certificate, which only TLS 1.2 shows.


# fmt: off
_BROWSERS = tuple(
    f"Mozilla/5.0 ({system}) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/{release}.0.0.0 Safari/537.36"
    for system in ("Windows NT 10.0; Win64; x64", "Macintosh; Intel Mac OS X 10_15_7", "X11; Linux x86_64")
    for release in (131, 132, 133)
)
TLS_12 = (
    "TLSv12 TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256 x25519 h2",
    "TLSv12 TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384 secp256r1 http/1.1",
    "TLSv12 TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256 secp256r1 h2",
    "TLSv12 TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384 secp384r1",
)
TLS_13 = ("TLSv13 TLS_AES_128_GCM_SHA256 x25519", "TLSv13 TLS_AES_256_GCM_SHA384 x25519")

BROWSER = Dialect(
    prefixes=("www.", "www.", "", "cdn.", "static.", "api.", "{word}.", "{word}-{digits:2}.edge."),
    query_types=("A", "A", "AAAA", "HTTPS"),
    agents=_BROWSERS,
    paths=(
        "/", "/{word}/{word}-{word}.html", "/static/js/{word}.{hex:8}.js", "/assets/{word}.css?v={digits:6}",
        "/images/{digits:4}/{digits:2}/{word}-{word}-{digits:3}x{digits:3}.jpg", "/{word}.php?id={digits:5}",
        "/collect?v=2&id={token:22}&page={word}%2F{word}&t={digits:13}&session={hex:32}", "/favicon.ico",
    ),
    reply_types=("text/html", "text/plain", "image/jpeg", "image/png", "image/gif", "text/json", ""),
    referred_share=0.85,
    handshakes=TLS_13 * 4 + TLS_12,
)
UPDATER = Dialect(
    prefixes=("download.", "updates.", "{word}.dl."),
    agents=("Update-Agent/10.0", "Package-Fetcher/2.6 (amd64)"),
    paths=("/files/{hex:32}?expires={digits:10}&key={token:40}", "/pool/{word}/{word}_{digits:2}.cab"),
    reply_types=("application/vnd.ms-cab-compressed", "application/x-gzip", ""),
)
SERVICE = Dialect(prefixes=("api.", "events.", "{word}.telemetry.", "sync."), handshakes=TLS_13 + TLS_12)
MAIL_CLIENT = Dialect(prefixes=("imap.", "mail."), handshakes=TLS_13 + TLS_12[3:])
TUNNEL = Dialect(prefixes=("{hex:56}.{hex:40}.",), query_types=("TXT",))
# fmt: on


class _Blank:
    def __init__(self, draw: random.Random, letters: str | None) -> None:
        self._draw, self._letters = draw, letters

    def __format__(self, length: str) -> str:
        if self._letters:
            return "".join(self._draw.choices(self._letters, k=int(length)))
        syllables = range(self._draw.randint(2, 4))
        return "".join(self._draw.choice("bcdfghklmnprstvz") + self._draw.choice("aeiou") for _ in syllables)


def filled_in(template: str, draw: random.Random) -> str:
    return template.format_map(_blanks(draw))


@cache
def variants(templates: Texts) -> pl.Series:
    """Texts to choose from, the same under every seed."""
    blanks = _blanks(random.Random("".join(templates)))
    rounds = VARIANTS // len(templates) if any("{" in template for template in templates) else 1
    return pl.Series([each.format_map(blanks) or None for each in templates * rounds], dtype=pl.String)


def _blanks(draw: random.Random) -> dict[str, _Blank]:
    letters = {
        "hex": "0123456789abcdef",
        "digits": string.digits,
        "token": string.ascii_letters + string.digits,
    }
    return {name: _Blank(draw, letters.get(name)) for name in ("word", *letters)}
