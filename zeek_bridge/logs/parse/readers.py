"""What each kind of Zeek log needs beyond the typing of its fields. `logs/kinds.py` lists the kinds."""

import zlib

import polars as pl

from zeek_bridge.logs.parse.lines import mended
from zeek_bridge.logs.schema import (
    FIRST_INTEL_ID,
    ICMP,
    ICMP6,
    MAX_TEXT_BYTES,
    OWN_INTEL_SOURCE,
    TCP,
    UDP,
    UNKNOWN_PROTOCOL,
)

_PROTOCOL_BY_NAME = pl.coalesce(
    *(
        pl.when((pl.col("proto") == name) | (pl.col("proto") == name.upper())).then(pl.lit(number, pl.UInt8))
        for name, number in {"tcp": TCP, "udp": UDP, "icmp": ICMP}.items()
    ),
)

_TRANSPORTS = {
    **dict.fromkeys(["tcp", "http", "http2", "tls", "ssh", "smtp", "ftp", "smb"], TCP),
    **dict.fromkeys(["udp", "quic", "dhcp", "ntp", "snmp", "tftp", "ike", "bittorrent-dht"], UDP),
}
_UDP_PORTS = [53, 67, 68, 69, 123, 137, 138, 161, 162, 500, 1900, 4500, 5353, 5355]

_SCHEME = r"[A-Za-z][\w+.-]*://"
_NOT_A_PARAMETER = r"(^|&)(?:[^=&]+(?:&[^=&]+)*(&|$)|[^=&]{41,}=)"


def conn(rows: pl.DataFrame) -> pl.DataFrame:
    proto = rows["ip_proto"]
    if proto.has_nulls():
        proto = proto.fill_null(rows.select_seq(_PROTOCOL_BY_NAME).to_series())
    if proto.has_nulls():
        proto = proto.fill_null(rows["proto"].cast(pl.UInt8, strict=False)).fill_null(UNKNOWN_PROTOCOL)
    rows = rows.with_columns_seq(proto=proto)
    # Zeek calls both ICMPs "icmp". Looking at these rows alone saves a scan of every address.
    icmp = (rows["proto"] == ICMP).arg_true()
    over_ipv6 = rows["orig_h"].gather(icmp).str.contains(":", literal=True)
    if over_ipv6.any():
        rows = rows.with_columns(rows["proto"].scatter(icmp.filter(over_ipv6), ICMP6))
    return rows


def dns(rows: pl.DataFrame) -> pl.DataFrame:
    # A list that is too long loses whole answers, since half an address is another address.
    answers = mended(
        rows["answers"],
        rows["answers"].str.len_bytes() > MAX_TEXT_BYTES,
        lambda long: long.str.head(MAX_TEXT_BYTES).str.replace(",[^,]*$", ""),
    )
    return rows.with_columns(_name(rows["query"]), answers.str.to_lowercase())


def ssl(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(_name(rows["server_name"]), _first(rows["certificate"]))


def http(rows: pl.DataFrame) -> pl.DataFrame:
    uri = rows["uri"]
    is_to_proxy = ~uri.str.starts_with("/")
    uri = without_values(
        mended(uri, is_to_proxy, lambda some: some.str.replace(f"^({_SCHEME})?[^/]*@", "$1"))
    )
    host = rows["host"]
    if is_to_proxy.any():  # The target of a request outranks its Host header (RFC 9112, section 3.2.2).
        is_connect = (rows["method"] == "CONNECT").fill_null(False) & is_to_proxy
        absolute = mended(uri.clear(len(uri)), is_to_proxy, lambda _: _authority(uri.filter(is_to_proxy)))
        host = uri.zip_with(is_connect, absolute).fill_null(host).alias("host")
    host = mended(host, host.str.contains("[:@]"), _bare_host)
    has_referrer = pl.coalesce("has_referrer", pl.col("referrer").is_not_null())
    return rows.with_columns(_name(host), uri, _first(rows["response_type"]), has_referrer)


def x509(rows: pl.DataFrame) -> pl.DataFrame:
    return rows


def intel(rows: pl.DataFrame) -> pl.DataFrame:
    """Each hit as an alert, with one signature for each feed. A hit on only our own exports gets none."""
    feeds = pl.col("sources").str.split(",").list.filter(pl.element() != OWN_INTEL_SOURCE).list.sort()
    rows = rows.with_columns(
        without_values(rows["indicator"].str.replace("^[^/]*@", "")).str.head(MAX_TEXT_BYTES).fill_null(""),
        pl.col("indicator_type", "where").str.head(64).fill_null("?"),
        source=feeds.list.join(",").str.head(MAX_TEXT_BYTES).fill_null("an unnamed feed"),
    )
    ids = {feed: FIRST_INTEL_ID + zlib.crc32(feed.encode()) for feed in rows["source"].unique() if feed}
    facts = ("source", "indicator", "indicator_type", "where")
    return rows.with_columns(
        # The log names no protocol. Zeek tests addresses only on TCP, and names mostly in DNS over UDP.
        proto=pl.when(pl.col("where").str.starts_with("DNS::")).then(UDP).otherwise(TCP).cast(pl.UInt8),
        signature_id=pl.col("source").replace_strict(ids, default=None, return_dtype=pl.Int64),
        signature=pl.format("ZEEK INTEL {} in {}, listed by {}", "indicator_type", "where", "source"),
        category=pl.lit(""),
        metadata=pl.concat_list(f"{fact}=" + pl.col(fact) for fact in facts),
    )


def corelight(rows: pl.DataFrame) -> pl.DataFrame:
    """The log may name no protocol. Then the service decides if it can, and otherwise the port."""
    proto = (
        pl.when(pl.col("icmp_type").is_not_null())
        .then(pl.when(pl.col("src_ip").str.contains(":", literal=True)).then(ICMP6).otherwise(ICMP))
        .otherwise(
            pl.coalesce(
                *(
                    pl.col(name).str.to_lowercase().replace_strict(_TRANSPORTS, default=None)
                    for name in ("proto", "service")
                ),
                pl.when(pl.col("dest_port").is_in(_UDP_PORTS)).then(UDP).otherwise(TCP),
            )
        )
    )
    pairs = pl.col("metadata").str.head(8 * MAX_TEXT_BYTES).str.replace_all("(^|,)([^:,]*):", "$1$2=")
    return rows.with_columns(
        pl.col("signature", "category").fill_null(""),
        pairs.str.split(",").fill_null([]),
        proto=proto.cast(pl.UInt8),
    )


def without_values(uris: pl.Series) -> pl.Series:
    """Keeps the names of parameters. Their values, and fragments, may be passwords or session ids."""
    uris = mended(uris, uris.str.contains("[;#]"), _without_fragment_or_path_values)
    return mended(uris, uris.str.contains("?", literal=True), _without_query_values)


def _without_fragment_or_path_values(uris: pl.Series) -> pl.Series:
    return uris.str.replace("(?s)#.*", "").str.replace_all(r"(;[^;=/?&]*=)[^;/?&]*", "$1")


def _without_query_values(uris: pl.Series) -> pl.Series:
    path, query = uris.str.splitn("?", 2).struct.unnest()
    names = query.str.replace_all("=[^&]*", "=")
    # A part with no "=", or with a very long name, is itself a value.
    names = mended(
        names,
        names.str.contains(_NOT_A_PARAMETER),
        lambda odd: odd.str.split("&").list.filter(pl.element().str.contains("^[^=]{0,40}=$")).list.join("&"),
    )
    return path + "?" + names


def _authority(uris: pl.Series) -> pl.Series:
    return uris.str.extract(f"^{_SCHEME}([^/?]+)")


def _bare_host(hosts: pl.Series) -> pl.Series:
    """Without credentials, a port or the brackets around an IPv6 address."""
    hosts = hosts.str.replace("(?s)^.*@", "")
    return hosts.str.replace(r"^(?:\[([^\]]*)\](?::\d*)?|([^:]*):\d*)$", "$1$2")


def _name(names: pl.Series) -> pl.Series:
    return names.str.to_lowercase().str.strip_suffix(".")


def _first(lists: pl.Series) -> pl.Series:
    return mended(lists, lists.is_not_null(), lambda some: some.str.splitn(",", 2).struct[0])
