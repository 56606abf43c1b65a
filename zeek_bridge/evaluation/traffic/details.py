"""Spells out the dns, ssl, http and x509 rows that go with a chunk's flows.

A server's name and certificate follow from its address, so all the logs agree and nothing is remembered.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from zeek_bridge.evaluation.traffic.behaviours import Behaviour
from zeek_bridge.evaluation.traffic.dialects import Texts, variants
from zeek_bridge.evaluation.traffic.hosts import IPV6, spell, trait
from zeek_bridge.evaluation.traffic.streams import DAY
from zeek_bridge.logs.schema import DNS, HTTP, SSL, X509, Details, filled

ENDINGS = (*[".example"] * 15, *[".test"] * 4, ".invalid")  # Reserved, so that no name is anyone's.
ISSUERS = ("CN=R11,O=Example Trust,C=US", "CN=Example Secure Server CA 2,O=Example Certificates Ltd,C=GB")
RESUMED_SHARE, MISTYPED_SHARE = 0.3, 0.01

_LOGS = {"dns": "dns", "ssl": "ssl", "quic,ssl": "ssl", "http": "http"}  # By the flow's service.
_HANDSHAKE = ("version", "cipher", "curve", "next_protocol")
_OF_FLOW = ("sensor", "ts", "uid", "orig_h", "orig_p", "resp_h", "resp_p")
_DRAWN = ("stream", "client", "server", "asked", "orig_bytes", "resp_bytes", "duration")


def domains(addresses: np.ndarray) -> pl.Series:
    """The registered domain of each server."""
    addresses = addresses % IPV6
    parts = (("{word}",), ("{word}", "{word}", "-{word}", "{digits:2}"), ENDINGS)
    first, second, ending = (_one_of(each, trait(addresses, salt)) for salt, each in enumerate(parts, 10))
    return first + second + ending


class _Choices:
    """Each stream's own texts for one field, end to end, so that one gather serves all streams."""

    def __init__(self, templates: Iterable[Texts]) -> None:
        pools = list(map(variants, templates))
        self.texts, self._sizes = pl.concat(pools, rechunk=True), np.array(list(map(len, pools)))
        self._starts = np.cumsum(self._sizes) - self._sizes

    def places(self, streams: np.ndarray, chance: np.ndarray) -> np.ndarray:
        return np.asarray(self._starts[streams] + (chance * self._sizes[streams]).astype(np.int64))

    def pick(self, rows: pl.DataFrame, chance: np.ndarray) -> pl.Series:
        return self.texts.gather(self.places(rows["stream"].to_numpy(), chance))


class DetailWriter:
    """For one run through a world, whose streams have these behaviours."""

    def __init__(self, behaviours: Sequence[Behaviour], seed: int, start: float) -> None:
        self._rng, self._start = np.random.default_rng([seed, int(start), 1]), start
        dialects = [behaviour.dialect for behaviour in behaviours]
        self._choices = {
            field: _Choices(getattr(dialect, field) for dialect in dialects)
            for field in ("prefixes", "query_types", "agents", "paths", "reply_types", "handshakes")
        }
        words = self._choices["handshakes"].texts.str.splitn(" ", len(_HANDSHAKE))
        self._handshakes = words.struct.rename_fields(_HANDSHAKE).struct.unnest()
        self._logs = np.array([_LOGS.get(behaviour.service or "", "") for behaviour in behaviours])
        self._fixed = pl.DataFrame(
            [(d.is_named, d.method, d.referred_share, d.self_signed_as or None) for d in dialects],
            {"is_named": pl.Boolean, "method": pl.String, "referred_share": pl.Float64, "self": pl.String},
            orient="row",
        )
        self._certified = np.empty(0, np.int64)  # Days and servers. Zeek logs a certificate once a day.

    def details(self, flows: pl.DataFrame) -> Details:
        """Takes spelled flows with the numbers that they were drawn as. URIs keep their query values."""
        flows = flows.select(*_OF_FLOW, *_DRAWN)
        streams, has_payload = flows["stream"].to_numpy(), flows["orig_bytes"].fill_null(1).to_numpy() > 0

        def rows_for(log: str) -> pl.DataFrame:
            rows = flows.filter((self._logs == log)[streams] & has_payload).sort("ts")
            return rows.hstack(self._fixed[rows["stream"]])

        handshakes = self._ssl(rows_for("ssl"))
        return Details(
            dns=filled(self._dns(rows_for("dns")), DNS),
            ssl=filled(handshakes, SSL),
            http=filled(self._http(rows_for("http")), HTTP),
            x509=filled(self._x509(handshakes), X509),
        )

    def _names(
        self, rows: pl.DataFrame, servers: np.ndarray, is_free: np.ndarray | bool = False
    ) -> pl.Series:
        """A client keeps to one name for a server, except in look-ups that lead to no connection."""
        usual = trait((rows["client"].to_numpy() * 31 + servers) % IPV6, salt=4)
        chance = np.where(is_free, self._rng.random(len(rows)), usual)
        return self._choices["prefixes"].pick(rows, chance).fill_null("") + domains(servers)

    def _dns(self, rows: pl.DataFrame) -> pl.DataFrame:
        asked, chance = rows["asked"].to_numpy(), self._rng.random(len(rows))
        is_free, asked = asked < 0, np.abs(asked)
        rows = rows.with_columns(
            query=self._names(rows, asked, is_free),
            qtype=pl.when(pl.Series(is_free))
            .then(self._choices["query_types"].pick(rows, self._rng.random(len(rows))))
            .otherwise(_one_of(("A", "AAAA"), asked // IPV6 / 2)),
            address=spell(asked),
            is_mistyped=is_free & (chance < MISTYPED_SHARE),
        )
        is_answered = pl.col("resp_bytes") > 0
        has_address = ~pl.col("is_mistyped") & ((pl.col("qtype") == "A") | pl.Series(~is_free))
        return rows.with_columns(
            rcode=pl.when(is_answered, "is_mistyped")
            .then(pl.lit("NXDOMAIN"))
            .when(is_answered)
            .then(pl.lit("NOERROR")),
            answers=pl.when(is_answered & has_address).then("address"),
        )

    def _ssl(self, rows: pl.DataFrame) -> pl.DataFrame:
        servers = rows["server"].to_numpy() % IPV6
        agreed = self._choices["handshakes"].places(rows["stream"].to_numpy(), trait(servers, salt=5))
        is_resumed = pl.Series(self._rng.random(len(rows)) < RESUMED_SHARE) & rows["self"].is_null()
        quarters = (_one_of(("{hex:16}",), trait(servers, salt)) for salt in range(20, 24))
        return rows.hstack(self._handshakes[agreed]).with_columns(
            server_name=pl.when("is_named").then(self._names(rows, rows["server"].to_numpy())),
            resumed=is_resumed,
            established=True,
            certificate=pl.when(pl.col("version") == "TLSv12", ~is_resumed).then(pl.concat_str(quarters)),
        )

    def _x509(self, handshakes: pl.DataFrame) -> pl.DataFrame:
        rows = handshakes.select("sensor", "ts", "server", "self", "certificate").drop_nulls("certificate")
        days = (rows["ts"].to_numpy() // DAY).astype(np.int64)
        keys, firsts = np.unique(days * IPV6 + rows["server"].to_numpy() % IPV6, return_index=True)
        rows = rows[np.sort(firsts[~np.isin(keys, self._certified)])]
        self._certified = np.union1d(
            self._certified[self._certified // IPV6 >= days.max(initial=0) - 1], keys
        )
        servers = rows["server"].to_numpy() % IPV6
        issuer, issued = trait(servers, salt=6), np.floor(self._start - trait(servers, salt=7) * 60 * DAY)
        valid_days = np.where(rows["self"].is_null(), np.where(issuer < 0.5, 90, 397), 3650)
        return rows.with_columns(
            subject=pl.coalesce("self", "CN=*." + domains(servers)),
            issuer=pl.coalesce("self", _one_of(ISSUERS, issuer)),
            not_before=issued,
            not_after=issued + valid_days * DAY,
        )

    def _http(self, rows: pl.DataFrame) -> pl.DataFrame:
        path, reply, referred = self._rng.random((3, len(rows)))
        headers = 180  # Bytes, of those that each side sends.
        return rows.with_columns(
            host=pl.when("is_named").then(self._names(rows, rows["server"].to_numpy())).otherwise("resp_h"),
            uri=self._choices["paths"].pick(rows, path),
            has_referrer=pl.col("referred_share") > pl.Series(referred),
            user_agent=self._choices["agents"].pick(rows, trait(rows["client"].to_numpy(), salt=8)),
            request_bytes=(pl.col("orig_bytes").fill_null(0) - headers).clip(0)
            * (pl.col("method") == "POST"),
            response_bytes=(pl.col("resp_bytes").fill_null(0) - headers).clip(0),
            status=pl.lit(200, pl.UInt16),
            response_type=pl.when(pl.col("resp_bytes") > headers).then(
                self._choices["reply_types"].pick(rows, reply)
            ),
        )


def _one_of(templates: Texts, chance: np.ndarray) -> pl.Series:
    texts = variants(templates)
    return texts.gather((chance * len(texts)).astype(np.int64))
