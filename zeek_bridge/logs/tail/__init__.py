"""Finds logs, tells their copies apart and follows them through rotation."""
