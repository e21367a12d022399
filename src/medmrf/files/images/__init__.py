"""Images with their geometry, to and from each format."""
