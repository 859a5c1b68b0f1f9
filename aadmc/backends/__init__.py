"""Back ends, which run a path program and know nothing of finance."""
