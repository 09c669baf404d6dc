"""Markov chains over any energy. They know nothing about images."""
