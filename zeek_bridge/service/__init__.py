"""Runs the pipeline on logs and a state folder."""
