"""Denoising and inpainting with a prior."""
