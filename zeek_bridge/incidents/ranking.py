"""How serious an incident is, and what to call it."""

DAY_S = 86400

# From outside; from outside, persistent and served; from a local host; from a local host, and persistent.
LOW, MEDIUM, HIGH, CRITICAL = range(4)
LEVELS = ("low", "medium", "high", "critical")

# An incident's sample flows have numbered places: first a fair draw, then those that brought something new.
FAIR_SAMPLES = 12

MANY = 8  # Hosts or ports.


def pattern(hosts: int, ports: int, spells: int) -> str:
    """From lower bounds on the hosts and ports that it reached, and its ten-minute periods of activity."""
    if ports >= MANY:
        return "many ports"
    if hosts >= MANY:
        return "many hosts"
    return "recurring" if spells > 2 else "brief"
