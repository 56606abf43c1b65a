"""Judges what local hosts do outside, a channel at a time, against what the site has seen."""
