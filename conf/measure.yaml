defaults:
  - measure_schema
  - run
  - site
  - _self_

video: ???     # a video file or a folder of numbered images
start: 0.0     # seconds to skip
seconds: null  # how much to read; null: all, up to an hour
fps: null      # resample a video to this rate; null: its own. For a folder it states the rate.

wave_height: null      # a gauge's significant height for this clip, in metres. It gives a height_scale.
surface_seconds: 15.0  # the length of surface.mp4; 0: none
