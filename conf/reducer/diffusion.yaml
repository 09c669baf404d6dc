defaults:
  - /schema/diffusion_schema@_here_

n_components: null  # null: 50, or one for every 6 frames of a short clip
epsilon: median     # median or max of the squared distances, or a number for pixels in 0..1
t: 1                # diffusion time: the coordinates are eigenvalue^t * eigenvector
landmarks: 4096     # up to this many frames it is exact. Longer footage is compared with this many
