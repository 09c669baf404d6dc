"""Input past a limit is refused from its header, and the parsers end in a result or one clear error on any bytes."""

import random
import struct
import subprocess
import sys
import zipfile
import zlib
from datetime import UTC, datetime
from pathlib import Path

import pytest
import torch
from conftest import encode
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf
from test_commands import in_scratch, run  # noqa: F401

import fluidmodel as fm
from fluidmodel.commands.overrides import protect_paths
from fluidmodel.media import control_points
from fluidmodel.media.recordings import Clock, time_in_name


def png_header(path, width, height):
    parts = {
        b"IHDR": struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0),
        b"IDAT": zlib.compress(bytes(99)),
        b"IEND": b"",
    }
    chunks = (struct.pack(">I", len(d)) + tag + d + struct.pack(">I", zlib.crc32(tag + d)) for tag, d in parts.items())
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))


def sparse(path, header, size):
    with open(path, "wb") as file:
        file.write(header)
        file.truncate(size)


def gap(sea):
    encode(Path("gap.mkv"), sea.frames[:9, 0].numpy(), codec="ffv1", pix_fmt="gray", stamps=[*range(8), 10**8])


def test_commands_refuse_large_headers_without_importing_torch(sea):
    gap(sea)
    png_header("wide.png", 16000, 16000)
    png_header("large.png", 6000, 4000)
    png_header("vast.png", 100_000, 100_000)
    Path("wide.y4m").write_bytes(b"YUV4MPEG2 W16000 H16000 F30:1 C420\nFRAME\n" + bytes(999))
    sparse("claims.flo", struct.pack("<4sii", b"PIEH", 2**30, 2**30), 99)
    sparse("wide.flo", struct.pack("<4sii", b"PIEH", 12000, 12000), 12 + 8 * 12000**2)
    sparse("long.foe", b"3 8 ", 2**25)
    with zipfile.ZipFile("packed.pt", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model/data/0", bytes(2**23))
    cases = {
        "denoise input=wide.png": "16000 × 16000, past the limit",
        "flow input=vast.png": "100000 × 100000, past the limit",
        "train video=wide.y4m": "16000 × 16000, past the limit",
        "train_prior data=claims.flo": "that its header states",
        "train_prior data=wide.flo": "past the limit",
        "denoise input=long.foe prior=long.foe": "past the limit of 16 MB",
        "simulate model=packed.pt": "claims 8,388,608 bytes",
        "measure video=gap.mkv": "past the limit of 10,000,000",
        "train width=20000": "past the limit of 16384",
        "train video=missing.mp4": "does not exist",
        "denoise input=gap.mkv seconds=1 prior=missing.pt": "does not exist",
        "measure video=gap.mkv region=missing.png": "does not exist",
        "measure video=gap.mkv seconds=4000": "past the limit of 60 minutes",
        "flow input=large.png second=large.png": "6000 × 4000 are past the limit",
        "train fps=1e7": "fps=1e+07 is past the limit",
        "train widht=3": "Did you mean 'width'",
    }
    program = """
import sys
sys.modules["torch"] = None
from fluidmodel.commands.launch import launch
for case in sys.argv[1:]:
    print(*launch(case.split()[0], case.split()[1:]))
"""
    done = subprocess.run([sys.executable, "-Xutf8", "-c", program, *cases], capture_output=True, encoding="utf-8")
    for line, wanted in zip(done.stdout.splitlines(), cases.values(), strict=True):
        assert wanted in line
    for read, name in ((fm.read_video, "wide.png"), (fm.read_flow, "wide.flo"), (fm.load_prior, "long.foe")):
        with pytest.raises(fm.FluidModelError, match="past the limit"):
            read(name)


def test_too_many_frames_are_refused(sea, model):
    gap(sea)
    model.save("m.pt")
    with pytest.raises(fm.FluidModelError, match="past the limit of 10,000,000"):
        fm.open_video("gap.mkv")
    assert len(fm.read_video("gap.mkv", seconds=0.2).frames) == 5
    with pytest.raises(SystemExit, match="past the limit of 10,000,000"):
        run("simulate", "model=m.pt", "seconds=1e9")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda state: state.update({"state.embedding": torch.zeros(1).expand(10**6, 10**5)}),
        lambda state: state.update({"state.shapes": torch.tensor([[3, 10**5, 10**5]])}),
        lambda state: state["_extra_state"]["views"][0].update(channels=10**7),
        lambda state: state["_extra_state"].update(views=state["_extra_state"]["views"] * 10**5),
        lambda state: state["_extra_state"]["views"][0].update(
            framing={"source": (9, 9), "crop": (0, 0, 9, 9), "size": (10**5, 10**5), "gray": False}
        ),
    ],
)
def test_a_checkpoint_that_claims_more_than_it_holds_is_refused(model, spoil):
    model.save("m.pt")
    content = torch.load("m.pt")
    spoil(content["state"])
    torch.save(content, "m.pt")
    with pytest.raises(fm.FluidModelError, match="damaged"):
        fm.load("m.pt")


def mutations(content, count=300):
    dice = random.Random(0)
    words = [
        b"",
        b"-",
        b"nan",
        b"1e999",
        b"0",
        b"99999999999",
        b"\0",
        b"\xff\xff\xff\x7f",
        b",",
        b";",
        b'"',
        b"\n",
        b"\xe9",
    ]
    for _ in range(count):
        changed = content
        for _ in range(dice.randint(1, 3)):
            at = int(dice.random() ** 2 * len(changed))
            changed = (
                changed[:at]
                + dice.choice([*words, dice.randbytes(2)])
                + changed[at + dice.choice([0, 1, 1, 2, 4, 99]) :]
            )
        yield changed


FOE = b"2 2\n0 1 0 1\n0 0 1 1\n0.5 0.25\n1 -1 0 0\n0.5 0.5 -0.5 -0.5\n"
POINTS = b"name,column,row,east,north,up\n" + b"".join(
    b"p%d,%d,%d,%d,%d,0\n" % (n, 9 * n, n * n, n, 7 - n) for n in range(6)
)


@pytest.mark.parametrize(
    ("name", "content", "read"),
    [
        ("a.flo", struct.pack("<4sii12f", b"PIEH", 3, 2, *range(12)), lambda path: fm.read_flow(path).nan_to_num(0)),
        ("a.foe", FOE, lambda path: fm.load_prior(path).energy(torch.eye(4)[None, None])),
        ("a.csv", POINTS, lambda path: control_points._parse(control_points._lines(Path(path)), 0).pixels),
    ],
    ids=["flo", "foe", "control points"],
)
def test_a_damaged_file_gives_finite_values_or_a_refusal(name, content, read):
    outcomes = set()
    for changed in [content, *mutations(content)]:
        Path(name).write_bytes(changed)
        try:
            outcomes.add(bool(read(name).isfinite().all()))
        except fm.FluidModelError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


def test_any_flow_and_any_foe_file_are_read_as_written():
    generator = torch.Generator().manual_seed(0)
    for size, count, height in torch.randint(2, 7, (20, 3), generator=generator).tolist():
        flow = torch.randn(2, height, count, generator=generator) * 10**size
        fm.write_flow("a.flo", flow)
        assert torch.equal(fm.read_flow("a.flo"), flow)
        filters, alphas = torch.randn(count, size**2, generator=generator), torch.rand(count, generator=generator) + 0.1
        order = torch.randperm(size**2, generator=generator)
        numbers = [size, count, *(order % size).tolist(), *(order // size).tolist(), *alphas.tolist()]
        Path("a.foe").write_text(" \r\n\t"[height % 4].join(map(str, numbers + filters[:, order].flatten().tolist())))
        patch = torch.rand(size, size, generator=generator)
        energy = alphas @ ((filters @ patch.flatten() * 255).square() / 2).log1p()
        assert float(fm.load_prior("a.foe").energy(patch[None, None]).detach()) == pytest.approx(
            float(energy), rel=1e-3
        )


def test_any_time_is_read_back_from_a_name():
    dice = random.Random(0)
    forms = ["%Y%m%d%H%M%S", "%Y-%m-%d_%H-%M-%S", "%Y/%m/%d/%H%M%S", "%d %b %Y %I.%M.%S %p", "%Y-%m-%dT%H:%M:%S%z"]
    for _ in range(500):
        moment = dice.randrange(10**9, 2 * 10**9)
        name = (
            dice.choice(["", "cam7_", "é "]) + datetime.fromtimestamp(moment, UTC).strftime(dice.choice(forms)) + ".mp4"
        )
        assert time_in_name(name, Clock(), 0) == moment, name
        spoilt = next(mutations(name.encode() + dice.randbytes(dice.randrange(9)), 1)).decode(errors="replace")
        assert 0 < (time_in_name(spoilt, Clock(day_first=True), 0) or 1) < 5e9


def test_any_file_name_passes_through_hydra_unchanged():
    dice, parser = random.Random(0), OverridesParser.create()
    for _ in range(300):
        name = "".join(dice.choices([*"ab1 ,=[]{}()$\\'\"é:#*-e", "${", "null"], k=dice.randint(1, 8))) + ".mp4"
        Path(name).touch()
        (override,) = parser.parse_overrides([protect_paths(f"video={name}", sweep=False)])
        assert OmegaConf.create({"video": override.value()}).video == name
