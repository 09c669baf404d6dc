"""Optical flow: data terms, spatial terms, the solver and scores."""
