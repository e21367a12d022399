"""What the values in masks and label maps mean: in one file, and across a set of them."""
