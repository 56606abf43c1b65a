"""The core: sensors that score, and a trainer that learns. It touches no files."""
