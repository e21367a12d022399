"""Many images at once: templates, atlas fusion and motion correction."""
