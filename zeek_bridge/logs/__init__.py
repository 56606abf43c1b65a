"""Reads Zeek and Suricata logs into column batches."""
