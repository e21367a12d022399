"""The local app: the viewer on real voxels, with verdicts and corrections."""
