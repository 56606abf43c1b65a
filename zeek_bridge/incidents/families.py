"""Reads a malware family's name from a rule's message. It knows how rules are worded, and no family."""

import re
from collections.abc import Iterable
from functools import lru_cache

# Such as "ET MALWARE" or "MALWARE-CNC". Rules of other groups name tools, products and exploit kits.
_GROUP = re.compile(r"(?:[A-Z][A-Z0-9_-]+:? ){1,2}")
_MALWARE_GROUP = re.compile("MALWARE|TROJAN|CNC|WORM|MINER|BACKDOOR|SSLBL|JA3")
_SHORTEST_STEM = 4

# What may stand before a name.
_QUALIFIERS = frozenset(
    """abuse adware android apt backdoor ch elf java js known likely linux macos malicious malware msil
    observed osx possible potential probable ps ransom ransomware spy spyware suspected threatfox trojan vbs
    w32 w64 win win32 win64""".split()  # noqa: SIM905
)
# What follows one.
_ROLES = frozenset(
    """activity backdoor banker beacon bot botnet c&c c2 check-in checkin cnc derivative domain downloader
    dropper exfil exfiltration keylogger loader miner payload ransomware rat stealer trojan user-agent variant
    worm""".split()  # noqa: SIM905
)
# Capitalised, and yet no names.
_COMMON = frozenset(
    """access address agent ascii attempt bad binary blacklist callback cert certificate characters
    check client command commands comms communication config connection connectivity control cookie data
    default detected dll dns doc document download downloading email encoded evil exe executable
    extended fake file filename ftp gate generic get hash header host hostile http https icmp inbound
    initial ip irc ja3 landing large listed look-up lookup loose macro maldoc microsoft new observed
    onion outbound pattern pe php post powershell query related remote reply request requesting response
    retrieving script self-signed server sinkhole smb smtp sni ssl style suspicious system tcp terse tls
    tor traffic udp unknown unusual upload uri url user windows ws wsf zip zipped""".split()  # noqa: SIM905
)
_JARGON = _QUALIFIERS | _ROLES | _COMMON
_NO_NAMES = _JARGON | {"for", "from", "the", "via", "with"}
_ENGLISH_ENDINGS = ("ed", "ing", "ly", "ous", "tion")


@lru_cache(maxsize=4096)
def family_names(message: str) -> tuple[str, ...]:
    """The family with its aliases: ("Alpha", "Beta") of "ET MALWARE Win32/Alpha/Beta.B CnC Checkin"."""
    group = _GROUP.match(message)
    if group and not _MALWARE_GROUP.search(group[0]):
        return ()
    words = re.findall(r"[\w&./-]+", message[group.end() if group else 0 : 200], re.ASCII)
    leading = bool(group)
    for at, word in enumerate(words):
        second, third = [*words[at + 1 : at + 3], "", ""][:2]
        if names := _names_in(word):
            if _names_in(second) == [second] and third.lower() in _ROLES:
                return (*names[:-1], f"{names[-1]} {second}")
            if second.lower() in _ROLES or (leading and not _begins_prose(word, second)):
                return tuple(names)
        leading &= all(part in _QUALIFIERS for part in re.split("[/.-]", word.lower()) if part)
    return ()


def without_group(message: str) -> str:
    return message[group.end() :] if (group := _GROUP.match(message)) else message


def are_related(ours: Iterable[str], theirs: Iterable[str]) -> bool:
    """Whether two lists share a name, however it is spaced, and with or without an ending such as "Bot"."""
    stems = [_stem(name) for name in theirs]
    return any(
        a == b or (min(len(a), len(b)) >= _SHORTEST_STEM and (a.startswith(b) or b.startswith(a)))
        for a in map(_stem, ours)
        for b in stems
    )


def _begins_prose(word: str, following: str) -> bool:
    """Whether it may owe its capital only to standing first."""
    is_plain = word.isalpha() and word.istitle()
    goes_on_plainly = following.isalpha() and following.islower() and following not in _JARGON
    return is_plain and (goes_on_plainly or word.endswith(_ENGLISH_ENDINGS))


def _names_in(word: str) -> list[str]:
    """After a slash comes an alias, and after a dot a variant."""
    aliases = ([part for part in alias.split(".") if _is_name(part)] for alias in word.split("/"))
    return [parts[0] for parts in aliases if parts]


def _is_name(word: str) -> bool:
    has_capital = word != word.lower()
    return has_capital and sum(map(str.isalpha, word)) >= 3 and word.lower() not in _NO_NAMES


def _stem(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
