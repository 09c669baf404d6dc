defaults:
  - flow_schema
  - run
  - _self_

input: ???       # a video, a folder of numbered frames, or the first image of a pair
second: null     # the second image of a pair
truth: null      # a .flo file, or a folder of them, to score against
prior: null      # rigid, fluid or a prior.pt; null: the preset's
preset: null     # rigid, fast, fluid or a classic method (docs/flow.md); null: the prior's, or rigid
start: 0.0       # seconds to skip
seconds: null    # how much to read; null: all
fps: null        # resample a video to this rate; null: its own. For a folder it states the rate.
width: null      # shrink frames that are wider than this
top_speed: null  # pixels a frame that get full colour; null: from the first pairs that move
save_flo: true   # false: no .flo file for each pair, which takes 8 bytes a pixel

solver:  # changes to the preset (docs/flow.md); null: the preset's
  data_penalty: null
  data_scale: null
  blur: null
  window: null
  neighbours: null
  steadiness: null
  gradients: null
  adapt: null
  spatial: null
  spatial_penalty: null
  spatial_scale: null
  weight: null
  ratio: null
  relax: null
  warps: null
  iterations: null
  candidates: null
  median: null
