"""Generated traffic, and measurements of the pipeline against a known truth."""
