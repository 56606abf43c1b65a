"""Decides which alerts teach, and which flows they belong to."""
