"""A model version: stages of plain arrays that turn features into verdicts."""
