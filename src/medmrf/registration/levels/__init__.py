"""The two images on their working grids, from fine to coarse."""
