"""Training the network: its plan, augmentation, losses and optimiser."""
