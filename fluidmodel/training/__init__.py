"""Learning a prior: by contrastive divergence, and through the denoising solver."""
