"""Turns whole lines into columns."""
