import random
from datetime import datetime, timedelta, timezone

import polars as pl

from zeek_bridge.logs.parse.times import iso_seconds


def test_iso_times_are_read_as_python_reads_them():
    generator, texts = random.Random(0), []
    for _ in range(2000):
        zone = timezone(timedelta(minutes=15 * generator.randint(-48, 56)))
        time = datetime.fromtimestamp(generator.uniform(0, 4e9), zone)
        text = time.isoformat(timespec=generator.choice(["seconds", "milliseconds", "microseconds"]))
        texts.append(generator.choice([text, text[:-3] + text[-2:], text[:-6] + "Z"]))
    for some in (texts, [text for text in texts if text[25:26].isdigit() and text[26] in "+-Z"]):
        expected = [datetime.fromisoformat(text).timestamp() for text in some]
        assert iso_seconds(pl.Series(some)).to_list() == expected


def test_anything_else_is_no_time():
    usual = "2024-05-01T12:00:00.123456"
    others = [None, "", "yesterday", usual, usual + "+", usual.replace("05", "13") + "Z", "é" * 30]
    others += [usual[:19] + "7Z", usual + ".5Z"]
    others += [usual + zone for zone in ("+2400", "+0260", "+02:0", "+02-00", "*0200", "Z ")]
    others += [
        day + "T12:00:00Z" for day in ("2023-02-29", "2100-02-29", "2024-04-31", "2024-00-10", "2024-01-00")
    ]
    others += [usual[:place] + odd + usual[place + 1 :] + "Z" for place in range(26) for odd in "/x"]
    assert iso_seconds(pl.Series(others)).null_count() == len(others)
