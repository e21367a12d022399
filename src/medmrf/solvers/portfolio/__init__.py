"""Running methods inside others, as auto, cycles and local search do."""
