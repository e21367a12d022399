"""What an output folder remembers of its cases."""
