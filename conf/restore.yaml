# What denoise and inpaint share.
input: ???        # an image, a folder of images or a video
prior: null       # natural, water, a prior.pt or a .foe file; null: natural for images, water for video
start: 0.0        # seconds of a video to skip
seconds: null     # how much of it to read; null: all
fps: null         # the rate of a folder of images, which makes it one video
iterations: null  # of the solver; null: enough to converge
samples: null     # give the posterior mean and deviation instead, from this many samples (50 will do)
