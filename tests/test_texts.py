import random

import polars as pl
import pytest

from zeek_bridge.texts import end_to_end


@pytest.mark.parametrize("seed", range(5))
def test_texts_lie_end_to_end_however_polars_holds_them(seed):
    draw = random.Random(seed)
    texts = [
        None if draw.random() < 0.1 else "".join(draw.choices("a.é0", k=draw.randrange(40)))
        for _ in range(300)
    ]
    column = pl.concat([pl.Series(texts[:100]), pl.Series(texts[100:])], rechunk=False)[7:]
    text, ends = end_to_end(column)
    found = [text[start:end].tobytes().decode() for start, end in zip([0, *ends], ends, strict=False)]
    assert found == [each or "" for each in texts[7:]]
