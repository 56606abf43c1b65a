import polars as pl

from zeek_bridge.features.context import SLOTS
from zeek_bridge.features.observer import MAX_SENSORS, Describer
from zeek_bridge.labels.policy import Policy
from zeek_bridge.pipeline.engine import FULL_SENSORS, Engine
from zeek_bridge.settings import Settings


def test_context_memory_is_capped_and_a_busy_sensor_keeps_its_episodes(chunks):
    flow, engine = chunks[0].flows.head(1), Engine(Settings(), Policy.load())

    def observed(sensor):
        [(flows, _)] = engine.add_flows(*Describer().describe(flow.with_columns(sensor=pl.lit(sensor))))
        return flows

    for number in range(MAX_SENSORS + 3):
        observed(str(number))
        assert observed("busy").rank == number + 1
    sensors = engine.saved()["sensors"].values()
    assert len(sensors) == MAX_SENSORS
    assert sum(sensor["context"]["size"] for sensor in sensors) <= FULL_SENSORS * SLOTS
