import polars as pl

from zeek_bridge.features.context import Context
from zeek_bridge.features.observer import FULL_SENSORS, MAX_SENSORS, Observer


def size(context):
    return sum(table.nbytes for table in context)


def test_context_memory_is_capped_and_a_busy_sensor_keeps_its_episodes(chunks):
    flow, observer = chunks[0].flows.head(1), Observer()
    for number in range(MAX_SENSORS + 3):
        observer.observe_all(flow.with_columns(sensor=pl.lit(str(number))))
        assert sum(map(size, observer.contexts.values())) <= FULL_SENSORS * size(Context.empty())
        assert observer.observe_all(flow)[0].rank == number + 1
    assert size(Context.restore(observer.contexts[""].used())) == size(observer.contexts[""])
