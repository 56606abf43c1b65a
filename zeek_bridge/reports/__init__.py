"""Self-contained HTML pages with plots, and the report on a period."""
