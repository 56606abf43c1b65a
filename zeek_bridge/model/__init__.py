"""A model version: plain arrays that turn features into verdicts."""
