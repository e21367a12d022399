"""A small U-Net for 2D and 3D, with its own kernels, gradients and optimiser."""
