"""The pool: its evidence, its updates, and the model versions that score flows."""
