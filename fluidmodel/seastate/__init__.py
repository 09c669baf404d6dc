"""Periods, directions, currents, depth and shape of the sea in a clip."""
