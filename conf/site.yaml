# The camera and its water, for measure and monitor.
region: null   # a mask image that is white on the water, or [left,top,width,height]; null: the water is found

# One of these three gives lengths, compass directions, depth, current and the surface.
metres_per_pixel: null  # of a plan view with north up
control_points: null    # a table with the headings column, row, east, north and z (docs/sea-state.md)
camera:
  height: null         # metres above the water
  tilt: null           # degrees below the horizon
  heading: null        # degrees clockwise from north
  field_of_view: null  # degrees across the picture's width. With control points, null: fitted.
  roll: null           # degrees clockwise; null: 0
  position: null       # [east,north] in metres; null: [0,0]
  distortion: null     # [k1,k2,p1,p2,k3] as in OpenCV, or the first few. With 8 control points, null: k1 is fitted.
water_level: null  # the z of the still water, for control points; null: 0

light: null            # the bearing that bright facets face, roughly; null: away from a camera, or northwards
height_scale: null     # from measuring a clip of this camera with a gauge's wave_height. It gives a wave height.
