"""From an image to the costs of regions and landmarks."""
