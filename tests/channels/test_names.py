import random
from pathlib import Path

import polars as pl
import pytest
from publicsuffixlist import PSLFILE, PublicSuffixList

from zeek_bridge.channels.names import domains_of, networks_of, registered_domain
from zeek_bridge.channels.signs import signs_in


def test_domains_are_those_of_the_list_s_own_library():
    draw, library = random.Random(1), PublicSuffixList()
    lines = Path(PSLFILE).read_text(encoding="utf-8").splitlines()
    rules = [line for line in lines if line and line[0] != "/" and not line[-1].isdigit()]
    rules = [*draw.sample(rules, 500), *(rule for rule in rules if rule[0] in "*!")]
    suffixes = [rule.lstrip("*.!").encode("idna").decode() for rule in rules]
    names = [prefix + suffix for suffix in suffixes for prefix in ("one.two.", "zero.one.two.")]
    names += [rule[1:] for rule in rules if rule[0] == "!"]
    assert [registered_domain(name) for name in names] == [library.privatesuffix(name) for name in names]


def test_names_share_a_key_exactly_when_they_share_a_domain():
    names = ["a.shop.co.uk", "shop.co.uk", "other.co.uk", "x.github.io", "y.github.io"]
    keys = domains_of(pl.Series(names)).key
    assert keys[0] == keys[1] and len(set(keys)) == 4


@pytest.mark.parametrize("name", [None, "", "printer", "co.uk", "203.0.113.7", "2001:db8::1"])
def test_what_is_no_domain_has_no_key(name):
    assert domains_of(pl.Series([name], dtype=pl.String)).key[0] == 0


def test_any_text_is_read_within_its_bounds():
    draw = random.Random(2)
    texts = ["".join(draw.choices(".:f2aé\0\n", k=draw.randrange(12))) for _ in range(5000)]
    found = domains_of(pl.Series(texts))
    assert all(start <= len(text.encode()) for text, start in zip(texts, found.start, strict=True))
    assert len(networks_of(pl.Series(texts))) == len(texts)


@pytest.mark.parametrize(
    ("name", "signs"),
    [
        ("www.example.com", []),
        ("mail.example.com", []),
        ("updates.example.com", ["service_name"]),
        ("k3j4h5.example", ["random_name"]),
        ("xkcdqrt.example", ["random_name"]),
        ("k3j4h5.cloudfront.net", []),
        ("route66.example", []),
    ],
)
def test_the_signs_of_a_name(name, signs):
    assert [sign.name for sign in signs_in(int(domains_of(pl.Series([name])).signs[0]))] == signs


def test_networks():
    addresses = ["93.184.1.1", "93.184.200.7", "93.18.4.1", "2a00:1450::1", "2a00:1450:4::2", "23.4.5.6"]
    keys = networks_of(pl.Series(addresses))
    assert keys[0] == keys[1] and keys[3] == keys[4] and len(set(keys) - {0}) == 4
    assert not networks_of(pl.Series(["224.0.0.251", "239.255.255.250", "255.255.255.255", "ff02::fb"])).any()
