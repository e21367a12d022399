"""Choosing each structure's kind from the training masks, and its prior's weight on held-out cases."""
