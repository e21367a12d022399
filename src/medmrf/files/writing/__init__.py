"""The gate that decides what a command may write."""
