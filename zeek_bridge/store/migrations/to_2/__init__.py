"""From the format of releases 0.1 and 0.2. Model files are left as they are: their reader knows both."""

from zeek_bridge.store.migrations.to_2 import checkpoint, incidents, leads

STEPS = (checkpoint.migrate, incidents.migrate, leads.migrate)
