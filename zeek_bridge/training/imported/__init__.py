"""Members that travel between sites: how one is trained, and how it earns a say. See docs/cross-site.md."""
