import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import fluidmodel as fm
from fluidmodel.seastate.ground import lay_ground

SIZE = (640, 360)
TOWER = fm.Camera(height=31, tilt=17, heading=204, field_of_view=62, position=(415250.0, 4568600.0), roll=2.5)


def photographed(camera, points, size=SIZE):
    """By SciPy's rotations and the lens formula of OpenCV's manual."""
    turn = Rotation.from_euler("ZXZ", [-camera.heading, -90 - camera.tilt, camera.roll], degrees=True)
    x, y, z = turn.inv().apply(points - [*camera.position, camera.height]).T
    x, y, (k1, k2, p1, p2, k3) = x / z, y / z, (*camera.distortion, 0, 0, 0, 0, 0)[:5]
    r2 = x**2 + y**2
    radial = 1 + k1 * r2 + k2 * r2**2 + k3 * r2**3
    bent = x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x**2), y * radial + p1 * (r2 + 2 * y**2) + 2 * p2 * x * y
    return np.stack(bent, 1) * size[0] / 2 / np.tan(np.radians(camera.field_of_view / 2)) + (np.array(size) - 1) / 2


def surveyed(camera=TOWER, count=7, size=SIZE, relief=2.0, noise=0.0, seed=0):
    """Rows of column, row, east, north and z."""
    random = np.random.default_rng(seed)
    pixels = np.stack([random.permutation(np.linspace(low, 0.95, count)) for low in (0.05, 0.35)], 1) * size
    points = np.c_[camera.trace(*size[::-1], torch.from_numpy(pixels))[0], random.uniform(0, relief, count)].round(2)
    return np.c_[(photographed(camera, points, size) + random.normal(0, noise, (count, 2))).round(2), points]


def saved(path, table, heading="column,row,east,north,z", separator=",", mark=".", encoding="utf-8"):
    lines = (separator.join(f"{value:.2f}".replace(".", mark) for value in row) for row in table)
    path.write_text("\n".join([heading, *lines, ""]), encoding)
    return path


def ground_error(found, true):
    pixels = torch.tensor([[20.0, 200], [620, 200], [320, 340]])
    return float((found.trace(360, 640, pixels)[0] - true.trace(360, 640, pixels)[0]).norm(dim=1).max())


def test_projection_matches_an_independent_camera_and_tracing_undoes_it():
    camera = fm.Camera(25, 30, 70, 80, (5, -3), roll=-8, distortion=(-0.2, 0.04, 0.002, -0.003, 0.001))
    ground, _ = camera.trace(36, 64)
    seen = ground.isfinite().all(2)
    expected = photographed(camera, np.c_[ground[seen], np.zeros(int(seen.sum()))], (64, 36))
    assert seen.float().mean() > 0.8
    assert np.abs(expected - seen.nonzero().flip(1).numpy()).max() < 1e-3
    assert np.abs(camera.project(36, 64, ground[seen]).numpy() - expected).max() < 1e-8
    assert camera.project(36, 64, torch.tensor([-500.0, -200.0])).isnan().all()


def test_rectifying_puts_each_mark_where_it_lies():
    points = TOWER.trace(90, 160)[0] - torch.tensor(TOWER.position)
    water = points.norm(dim=2) < 150
    ground = lay_ground(TOWER, (90, 160), water, 1, 3000)
    found = ground.rectified(points.nan_to_num().movedim(2, 0))
    errors = (found - (ground.points - torch.tensor(TOWER.position)))[ground.water].norm(dim=1)
    assert errors.median() < 0.05 * ground.cell
    back = ground.in_picture(found.movedim(2, 0).where(ground.water, torch.nan)).movedim(0, 2)
    assert (back - points).norm(dim=2).nanmedian() < 0.05 * ground.cell
    assert back[~points.isfinite()].isnan().all()


@pytest.mark.parametrize(
    ("camera", "options"),
    [
        (TOWER, {"count": 4, "relief": 0}),
        (TOWER, {"noise": 0.5, "count": 10}),
        (fm.Camera(80, 90, 33, 70), {"relief": 0}),
        (fm.Camera(40, 25, 310, 85, distortion=(-0.12,)), {"count": 10}),
    ],
)
def test_control_points_give_the_camera(tmp_path, camera, options):
    table = surveyed(camera, **options)
    fit = fm.calibrate(saved(tmp_path / "points.csv", table + np.eye(5)[4] * 1.5), SIZE, water_level=1.5)
    assert ground_error(fit.camera, camera) < 0.1 + 2 * options.get("noise", 0)
    assert np.allclose(fit.residuals, photographed(fit.camera, table[:, 2:]) - table[:, :2], atol=1e-3)
    assert fit.rms < 0.02 + 2 * options.get("noise", 0)


@pytest.mark.parametrize(
    "style",
    [
        {"heading": "Survey of 3 May, 640 x 360\n\nU;V;X;Y;Z", "separator": ";", "mark": ","},
        {"heading": "x\ty\tEasting (m)\tNorthing (m)\tHöhe\tElevation", "separator": "\t", "encoding": "utf-16"},
        {"heading": "# x [px]  y [px]  x [m]  y [m]  z", "separator": "   "},
        {"heading": "x,y,X,Y,Z\n,,,,", "encoding": "utf-8-sig"},
    ],
)
def test_tables_are_read_as_people_save_them(tmp_path, style):
    table = surveyed()
    written = np.insert(table, 4, 9, 1) if "Höhe" in style["heading"] else table
    read = fm.calibrate(saved(tmp_path / "points.txt", written, **style), SIZE).control_points
    assert np.allclose(np.c_[read.pixels, read.points], table, rtol=0, atol=1e-6)


def nudged(table):
    table[2, 0] += 25
    return table


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (surveyed()[:3], "too few"),
        (np.linspace(surveyed()[0], surveyed()[1], 5), "collinear"),
        (surveyed()[:, [0, 1, 3, 2, 4]], "east and north columns seem to be swapped"),
        (surveyed()[:, [1, 0, 2, 3, 4]], "column and row seem to be swapped"),
        (surveyed()[:, [2, 3, 0, 1, 4]], "picture and ground columns"),
        (surveyed(size=(1920, 1080)), "another picture size"),
        (surveyed(size=(480, 270)), "another picture size, near 480 × 270"),
        (nudged(surveyed()), "'line 4' disagrees"),
    ],
)
def test_bad_control_points_are_refused_with_the_cause(tmp_path, table, cause):
    with pytest.raises(fm.FluidModelError, match=cause):
        fm.calibrate(saved(tmp_path / "points.csv", table), SIZE)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2,3,4\n", "No row names the columns"),
        ("u,v,x,y\n1,2,3,four\n", "line 2, the north value 'four'"),
        ("u\tv\tx\ty\n1\t2\t3,456\t4\n", "decimals or thousands"),
        ("u,v,x,y\n1,5,2,3,4\n", "more values than"),
        ("u,v,x (ft),y (ft)\n", "not in metres"),
        ("u,v,lon,lat\n", "longitudes"),
        ("picked at 1280x720\nu,v,x,y\n", "another picture size, 1280 × 720"),
    ],
)
def test_bad_tables_are_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "points.csv").write_text(text)
    with pytest.raises(fm.FluidModelError, match=cause):
        fm.calibrate(tmp_path / "points.csv", SIZE)
