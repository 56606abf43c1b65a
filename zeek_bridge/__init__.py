"""Learns from Suricata's alerts to find the attacks in Zeek's conn log that no signature caught."""
