"""The flows and labels that are kept for learning."""
