defaults:
  - /schema/pca_schema@_here_

n_components: null  # null: 50, or one for every 6 frames of a short clip
solver: auto        # auto, gram (exact), krylov (four passes) or randomized
n_oversamples: 10   # randomized SVD: extra columns in the sketch
n_iter: 7           # randomized SVD: power iterations
