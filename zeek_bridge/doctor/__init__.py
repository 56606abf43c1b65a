"""Finds out whether zeek-bridge can work on this machine's logs, and what to do where it cannot."""
