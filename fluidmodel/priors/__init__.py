"""Fields and products of Student-t experts."""
