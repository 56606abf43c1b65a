import numpy as np
import polars as pl

from tests.training.labelled_codes import labelled_codes
from zeek_bridge.evidence.tables import HITS, SAMPLE, Evidence
from zeek_bridge.model.verdicts import NORMAL, REJECTED
from zeek_bridge.model.version import Model
from zeek_bridge.training.method import ANALYST_LABELS, TrainingRequest
from zeek_bridge.training.papers import examples
from zeek_bridge.training.papers.examples import ExampleQueue

DAY = 86400.0


def flows(schema, numbers, **values):
    """Each flow is an episode, and carries its number as its first feature. Multiples of 4 validate."""
    codes = labelled_codes(len(numbers))[0]
    codes[:, 0] = numbers
    rows = pl.DataFrame({"uid": [f"C{n}" for n in numbers], "episode": numbers, "features": codes})
    defaults = {"end": 0.0, "rank": 1, "behaviour": 0, "chance": 1.0, "age_s": 0.0, "verdict": REJECTED}
    rows = rows.with_columns(**defaults | values)
    return rows.select(name if name in rows else pl.lit(None).alias(name) for name in schema).cast(schema)


def odd(start, stop):
    return np.arange(start + 1, stop, 2)


def take(queue, sample, hits, analyst_labels=None):
    analyst_labels = ANALYST_LABELS.to_frame() if analyst_labels is None else analyst_labels
    request = TrainingRequest(Evidence(pl.concat(sample), pl.concat(hits)), analyst_labels, None, np.inf, 0.5)
    batches = queue.next(request)
    queue.issue(Model.of_imported(()), request)
    return [dict(zip(batch.codes[:, 0].tolist(), batch.attack.tolist(), strict=True)) for batch in batches]


def test_each_day_is_balanced_on_its_own():
    sample = [flows(SAMPLE, odd(1000 * day, 1000 * day + 200), end=day * DAY) for day in range(3)]
    hits = [flows(HITS, odd(0, 20)), flows(HITS, odd(1000, 1160), end=DAY)]
    taught, _ = take(ExampleQueue(), sample, hits)
    groups = [(number // 1000, attack) for number, attack in taught.items()]
    assert {group: groups.count(group) for group in groups} == {
        (0, True): 10, (0, False): 10, (1, True): 20, (1, False): 20,
    }  # fmt: skip


def test_a_flow_is_taught_once_it_is_due_and_again_only_if_its_label_changes():
    queue, sample, hits = ExampleQueue(), [flows(SAMPLE, odd(0, 8))], [flows(HITS, odd(0, 4))]
    waiting = [flows(SAMPLE, odd(8, 12), age_s=-1.0)]
    assert take(queue, sample + waiting, hits)[0] == {1: True, 3: True, 5: False, 7: False}
    assert take(queue, sample + waiting, hits)[0] == {}
    late = [*hits, flows(HITS, [5])]
    assert take(queue, [*sample, flows(SAMPLE, odd(8, 12))], late)[0] == {5: True, 9: False, 11: False}


def test_after_the_first_training_only_rejected_flows_are_taught(monkeypatch):
    monkeypatch.setattr(examples, "FIRST_TRAINING", 2)
    queue, sample, hits = ExampleQueue(), [flows(SAMPLE, [1, 3], verdict=NORMAL)], [flows(HITS, [1])]
    assert take(queue, sample, hits)[0] == {1: True, 3: False}
    sample += [flows(SAMPLE, [5, 7], verdict=NORMAL), flows(SAMPLE, [9, 11])]
    assert take(queue, sample, [*hits, flows(HITS, [5, 9])])[0] == {9: True, 11: False}


def test_flows_that_choose_thresholds_are_never_taught():
    taught, validation = take(ExampleQueue(), [flows(SAMPLE, np.arange(40))], [flows(HITS, np.arange(20))])
    assert set(validation) == set(range(0, 40, 4))
    assert set(taught) == set(range(40)) - set(validation)


def test_an_analysts_label_outranks_a_hit_and_is_always_taught():
    analyst_labels = flows(ANALYST_LABELS, [4], attack=False)
    taught, _ = take(ExampleQueue(), [flows(SAMPLE, [4, 5, 7])], [flows(HITS, [4])], analyst_labels)
    assert taught == {4: False}
