"""Cases while they are open: an outline, a registered pair, or a series."""
