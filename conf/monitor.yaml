defaults:
  - monitor_schema
  - run
  - site
  - _self_

# To resume, give the same output_dir again.
folder: null      # where a camera writes its clips, or folders of them
video: null       # or one long video
recognizer: null  # a recognizer.pt, for labels
model: null       # a model.pt of this camera, for the surprise

window: 180.0   # seconds of footage in a row of the log. A shorter clip is one window.
follow: true    # false: stop once the files that are in the folder are done
settle: 3.0     # seconds for which a file must stay unchanged
silence: null   # seconds without a new file that raise an alarm; null: by the camera's pace

timezone: null   # of the times in file names, such as Europe/Madrid. They then count before the metadata. null: UTC
day_first: null  # for names such as 04-01-2027

# above.NAME=LIMIT and below.NAME=LIMIT raise alarms.
