"""Decides which alerts teach. The shipped rules, and the format of a site's own, are in policy.toml."""

import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from zeek_bridge.errors import UserError

SHIPPED = Path(__file__).with_name("policy.toml")
VERSION = 1
REMEMBERED_SIGNATURES = 16_384

_GROUPS = re.compile(r"([A-Z0-9_]+)\b(?:[ -]([A-Z0-9_]+)\b)?")
_ID_RANGE = re.compile(r"(\d{1,18})(?:\s*-\s*(\d{1,18}))?")


class Signature(NamedTuple):
    """What a policy can see of an alert. All text is in lower case."""

    id: int
    message: str
    groups: tuple[str, ...]
    category: str
    metadata: frozenset[str]  # Each "key=value", and each key alone.

    @classmethod
    def of(cls, id: int, message: str, category: str, metadata: Sequence[str]) -> Self:
        capitals = _GROUPS.match(message)
        groups = tuple(word.lower() for word in capitals.groups() if word) if capitals else ()
        pairs = {pair.lower() for pair in metadata}
        keys = {pair.partition("=")[0] for pair in pairs}
        return cls(id, _plain(message), groups, _plain(category), frozenset(pairs | keys))


Test = Callable[[Signature], bool]


@dataclass(frozen=True)
class Rule:
    name: str
    teaches: bool
    conditions: Sequence[Sequence[Test]] = ()

    def matches(self, signature: Signature) -> bool:
        return all(any(test(signature) for test in choices) for choices in self.conditions)


_NO_RULE = Rule("no rule", False)


class Policy:
    """Rules in order of precedence: the first that matches an alert says whether it teaches."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = (*rules, _NO_RULE)
        self._outcomes = pl.DataFrame(
            {"teaches": [rule.teaches for rule in self.rules], "rule": [rule.name for rule in self.rules]}
        )
        self._deciding_rule = lru_cache(REMEMBERED_SIGNATURES)(self._first_match)

    @classmethod
    def load(cls, site_file: Path | None = None) -> Self:
        """The shipped policy, with the rules of `site_file` in front."""
        rules: list[Rule] = []
        classes: dict[str, str] = {}
        for path in filter(None, (SHIPPED, site_file)):
            try:
                document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
                rules = _read_rules(document, classes) + rules
            except OSError as error:
                raise UserError(f"cannot read the policy {path}: {error.strerror}") from error
            except UnicodeDecodeError as error:
                raise UserError(f"policy {path}: save it as UTF-8") from error
            except ValueError as error:
                raise UserError(f"policy {path}: {error}") from error
        return cls(rules)

    def judge(self, alerts: pl.DataFrame) -> pl.DataFrame:
        """Adds `teaches`, and the name of the `rule` that decided it."""
        signatures = alerts[["signature_id", "signature", "category", "metadata"]]
        _, firsts, kinds = np.unique(
            signatures.hash_rows().to_numpy(), return_index=True, return_inverse=True
        )
        deciding = [
            self._deciding_rule(id or 0, message or "", category or "", tuple(metadata or ()))
            for id, message, category, metadata in signatures[firsts].iter_rows()
        ]
        outcomes = self._outcomes[np.array(deciding, np.uint32)[kinds]]
        return alerts.with_columns(outcomes.get_columns())

    def _first_match(self, id: int, message: str, category: str, metadata: tuple[str, ...]) -> int:
        signature = Signature.of(id, message, category, metadata)
        return next(index for index, rule in enumerate(self.rules) if rule.matches(signature))


def _read_rules(document: Mapping[str, Any], classes: dict[str, str]) -> list[Rule]:
    """The rules of one file. Its class names are added to `classes`, for itself and the next file."""
    document = _known_keys(document, ("version", "rule", "classes"))
    if document.get("version", VERSION) != VERSION:
        raise ValueError(f"version is {document['version']!r}, but this zeek-bridge reads version {VERSION}")
    names, tables = document.get("classes", {}), document.get("rule", [])
    if not isinstance(names, dict):
        raise ValueError('classes must be a [classes] table of short-name = "description"')
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise ValueError("each rule must start with [[rule]], in double brackets")
    classes.update({name.lower(): _plain(str(description)) for name, description in names.items()})
    rules = []
    for number, table in enumerate(tables, 1):
        try:
            rules.append(_read_rule(table, f"site rule {number}", classes))
        except ValueError as error:
            raise ValueError(f"rule {number}: {error}") from error
    return rules


def _read_rule(table: Mapping[str, Any], default_name: str, classes: Mapping[str, str]) -> Rule:
    table = _known_keys(table, ("name", "teaches", "signature_id", "class", "group", "message", "metadata"))
    name, teaches = str(table.pop("name", default_name)), table.pop("teaches", None)
    if not isinstance(teaches, bool):
        raise ValueError("needs teaches = true or teaches = false, without quotes")
    conditions = []
    for key, given in table.items():
        values = given if isinstance(given, list) else [given]
        if not values or not all(type(value) in (str, int) and str(value).strip() for value in values):
            raise ValueError(f"{key} must be a text, a whole number or a list of them, and not empty")
        conditions.append([_test(key, _plain(str(value)), classes) for value in values])
    return Rule(name, teaches, conditions)


def _test(key: str, value: str, classes: Mapping[str, str]) -> Test:
    match key:
        case "signature_id":
            bounds = _ID_RANGE.fullmatch(value)
            ids = range(int(bounds[1]), int(bounds[2] or bounds[1]) + 1) if bounds else None
            if not ids:
                raise ValueError(f'signature_id {value!r} is no number, nor a range like "1000000-1999999"')
            return lambda signature: signature.id in ids
        case "class":
            if " " not in value and value not in classes and value not in classes.values():
                raise ValueError(f"unknown class {value!r}; correct it, or describe it under [classes]")
            return lambda signature: signature.category in (value, classes.get(value))
        case "group":
            return lambda signature: set(re.split("[ -]", value)) <= set(signature.groups)
        case "metadata":
            pair = re.sub(r"\s*[=\s]\s*", "=", value, count=1)  # Rule files write "key value".
            return lambda signature: pair in signature.metadata
        case _:
            return lambda signature: value in signature.message


def _plain(text: str) -> str:
    """Lower case with single spaces, as text pasted from a web page may have other kinds."""
    return " ".join(text.lower().split())


def _known_keys(table: Mapping[str, Any], known: Sequence[str]) -> dict[str, Any]:
    for key in table:
        if key.lower() not in known:
            raise ValueError(f"unknown key {key!r}; the keys are {', '.join(known)}")
    return {key.lower(): value for key, value in table.items()}
