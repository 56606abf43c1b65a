"""Members that travel between sites: how one is trained and weighted. See docs/cross-site.md."""
