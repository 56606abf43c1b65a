"""The traits by which channels are compared, and the signs that one request or handshake shows.

A trait is a short text that the same program would give again with other servers and victims.
"""

import numpy as np
import polars as pl

from zeek_bridge.channels.signs import BIT

_METHOD, _URI, _TYPE = pl.col("method"), pl.col("uri"), pl.col("response_type")
_PATH, _UNREFERRED = pl.col("path"), ~pl.col("has_referrer").fill_null(False)
_HOST_IS_ADDRESS = pl.col("host").str.contains(r"^[\d.]+$|:").fill_null(False)
_EXTENSION = r"\.[A-Za-z]\w{1,3}$"
_SELF_SIGNED = (pl.col("subject") == pl.col("issuer")).fill_null(False)


def _words(*parts: pl.Expr | str) -> pl.Expr:
    """Null parts are left out."""
    expressions = (pl.lit(part) if isinstance(part, str) else part for part in parts)
    return pl.concat_str(expressions, ignore_nulls=True)


def _either(condition: pl.Expr, yes: str, no: str | None = None) -> pl.Expr:
    return pl.when(condition).then(pl.lit(yes)).otherwise(pl.lit(no, pl.String))


def _about(size: pl.Expr, steps: int) -> pl.Expr:
    """Rounded, with this many steps to a doubling."""
    return (2 ** (((size.fill_null(0) + 1).log(2) * steps).round() / steps) - 1).round().cast(pl.Int64)


# A path with each segment reduced to its kind: "/a/9/x.php". Digits are 9, lower-case words a, others x.
_SHAPE = (
    _PATH.str.replace(_EXTENSION, "")
    .str.replace_all(r"[^/]{16,}", "\x01")
    .str.replace_all(r"[^/\x01]*(?:[^/\x01a-z0-9]|[a-z][0-9]|[0-9][a-z])[^/\x01]*", "\x02")
    .str.replace_all("[a-z]+", "a")
    .str.replace_all("[0-9]+", "9")
    .str.replace_many(["\x01", "\x02"], ["long", "x"])
)
_PARAMETERS = (pl.col("query").str.count_matches("&", literal=True) + 1).clip(None, 4)

REQUEST_PARTS = {
    "path": _URI.str.extract(r"^(?:\w+://[^/?]*)?([^?]*)"),
    "query": _URI.str.extract(r"\?(.*)"),
}
REQUEST_TRAITS = {
    "user agent": pl.col("user_agent"),
    "URL shape": _words(
        _METHOD,
        " ",
        _SHAPE,
        _PATH.str.extract(_EXTENSION, 0).str.to_lowercase(),
        pl.format(" with {} parameter(s)", _PARAMETERS),
        _either(_UNREFERRED, ", no referrer"),
    ),
    "exchange": _words(
        _METHOD,
        _either(_HOST_IS_ADDRESS, " to an address"),
        _either(_UNREFERRED, ", no referrer"),
        _either(pl.col("user_agent").is_null(), ", no user agent"),
        pl.format(", answered {}", "status"),
        pl.format(" {}", _TYPE),
    ),
    "body sizes": _words(
        _METHOD,
        pl.format(" of about {} bytes", _about(pl.col("request_bytes"), 2)),
        pl.format(", reply of about {}", _about(pl.col("response_bytes"), 1)),
        pl.format(" {}", _TYPE),
    ),
    "file name": pl.format("{} {}", _METHOD, _PATH.str.extract(r"([^/]+)$")),
    "parameters": pl.when(pl.col("query").str.contains("=", literal=True)).then("query"),
}
_IS_PROGRAM = _TYPE.str.contains("dosexec|executable|x-msi|mach-o|x-sharedlib")
REQUEST_SIGNS = {
    BIT.unreferred: _UNREFERRED,
    BIT.post: (_METHOD == "POST") & _UNREFERRED,
    BIT.script: _PATH.str.contains(r"(?i)\.(?:php|asp|jsp|cgi)$") & _UNREFERRED,
    BIT.no_agent: pl.col("user_agent").is_null(),
    BIT.address_host: _HOST_IS_ADDRESS,
    BIT.program: _IS_PROGRAM,
    BIT.disguised: _IS_PROGRAM & ~_PATH.str.contains(r"(?i)\.(?:exe|dll|msi|efi|so)$"),
    BIT.document: _TYPE.str.contains("msword|ms-excel|ms-office|officedocument|java-archive|/rtf|/hta"),
    BIT.opaque: _TYPE.is_null() & (pl.col("response_bytes") > 20_000),
}

HANDSHAKE_TRAITS = {
    "handshake": pl.col("version")
    + _words(
        *(pl.format(" {}", name) for name in ("cipher", "curve", "next_protocol")),
        _either(pl.col("server_name").is_null(), ", no server name"),
    ),
    "TLS client": pl.coalesce("ja4", "ja3"),
    "certificate subject": pl.col("subject"),
    "certificate form": pl.col("subject").str.replace_all(r"=(?:\\+.|[^,])*", "")
    + _words(
        _either(_SELF_SIGNED, ", self-signed"),
        pl.format(
            ", valid {} months",
            ((pl.col("not_after") - pl.col("not_before")) / 2_592_000).round().cast(pl.Int64, strict=False),
        ),
    ),
}
HANDSHAKE_SIGNS = {
    BIT.no_server_name: pl.col("server_name").is_null() & pl.col("version").is_not_null(),
    BIT.self_signed: _SELF_SIGNED,
    BIT.fresh_certificate: pl.col("ts") - pl.col("not_before") < 3 * 86400,
}

# The kernel makes these from a flow's numbers, and `descriptions` puts them in words.
FLOW_TRAITS = ("port", "flow sizes", "bytes sent", "domain ending", "interval")

KINDS = (*REQUEST_TRAITS, *HANDSHAKE_TRAITS, *FLOW_TRAITS)
# What a match of each kind is worth at best. Sizes and endings match by chance more often than texts do.
_LOOSE = {"port": 0.8, "URL shape": 0.7, "exchange": 0.6, "domain ending": 0.3} | dict.fromkeys(
    ("body sizes", "flow sizes", "bytes sent"), 0.5
)
SPECIFICITY = np.array([_LOOSE.get(kind, 1.0) for kind in KINDS])
AGENT, EXCHANGE, FIRST_OF_HANDSHAKE = map(KINDS.index, ("user agent", "exchange", "handshake"))
PORT, SIZES, SENT, SUFFIX, INTERVAL = map(KINDS.index, FLOW_TRAITS)


def as_bits(signs: dict[int, pl.Expr]) -> pl.Expr:
    return pl.sum_horizontal(shows.cast(pl.Int64) * bit for bit, shows in signs.items())
