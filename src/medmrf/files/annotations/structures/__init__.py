"""Files that name their own structures: RTSTRUCT, DICOM SEG and 3D Slicer's segmentations."""
