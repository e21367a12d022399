"""The parts of message passing and dual decomposition, which most methods share."""
