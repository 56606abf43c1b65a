import pytest

from zeek_bridge.incidents.families import are_related, family_names


@pytest.mark.parametrize(
    ("message", "names"),
    [
        ("ET MALWARE AlphaBot Application/Credential Data Exfiltration Detected M1", ("AlphaBot",)),
        ("ETPRO TROJAN Win32/Alpha.B CnC Checkin (POST)", ("Alpha",)),
        ("ET MALWARE Possible W32.Alpha/Beta Loader Connectivity check M2", ("Alpha", "Beta")),
        ("ET MALWARE Alpha Strike Beacon Observed", ("Alpha Strike",)),
        ("ET MALWARE Observed DNS Query to Alpha Domain (a .example)", ("Alpha",)),
        ("ET MALWARE Observed Malicious SSL Cert (ALPHA CnC)", ("ALPHA",)),
        ("MALWARE-CNC Win.Trojan.Alpha variant outbound connection", ("Alpha",)),
        ("SSLBL: Malicious SSL certificate detected (Alpha C&C)", ("Alpha",)),
        ("ET MALWARE EXE Download Request To Blog Folder Likely Malicious", ()),
        ("ET MALWARE JS/WSF Downloader Dec 08 2016 M3", ()),
        ("ET EXPLOIT_KIT Alpha EK Landing", ()),
        ("ET SCAN Mapper Scripting Engine User-Agent", ()),
        ("ET MALWARE Alpha outbound connection", ("Alpha",)),
        ("ET MALWARE AlphaBot sends a screenshot", ("AlphaBot",)),
        ("ET MALWARE Alphaling Stealer Checkin", ("Alphaling",)),
        ("SIM MALWARE Loosely written rule", ()),
        ("SIM MALWARE Strays on backups", ()),
        ("ET MALWARE Obfuscated Script In Reply", ()),
        ("ET MALWARE Spyware Related User-Agent", ()),
        ("an analyst's label", ()),
        ("", ()),
    ],
)
def test_a_family_is_read_from_a_rules_wording(message, names):
    assert family_names(message) == names


def test_names_are_related_by_alias_spacing_or_ending():
    assert are_related(["Alpha", "Beta"], ["BetaBot"]) and are_related(["Alpha Strike"], ["alphastrike"])
    assert not are_related(["Alpha"], ["Beta"]) and not are_related(["Alp"], ["Alpha"])
