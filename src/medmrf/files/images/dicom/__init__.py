"""DICOM images, structure sets and segmentations."""
