"""What medmrf stores and opens again: models, transforms, outlines and energies."""
