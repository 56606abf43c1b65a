"""Turns flows into the numbers that the pool learns from."""
