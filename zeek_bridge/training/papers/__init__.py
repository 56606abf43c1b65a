"""The published methods, as presets built from the default method's parts. See docs/papers.md."""
