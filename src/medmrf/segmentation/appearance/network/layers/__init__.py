"""The kernels of the network's layers."""
