"""Every command and example of the guides runs, on small generated files with the names that it uses."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from experiments import scenes
from manifoldmrf import samples
from tests.io.ebsd import map_files

GUIDES = Path(__file__).parents[1] / "docs" / "guides"
pytestmark = pytest.mark.filterwarnings("ignore:Dataset has no geotransform")


def write_insar_files():
    rasterio = pytest.importorskip("rasterio")
    z = scenes.simulate_interferogram(samples.fringes((14, 18), 1), 0.95, 4).astype(np.complex64)
    coherence = np.full(z.shape, 0.9, np.float32)
    georeferencing = {"crs": "EPSG:4326", "transform": rasterio.Affine(0.1, 0, 14, 0, -0.1, 41)}
    rasters = {
        "ifg.int": z,
        "phase.tif": np.angle(z),
        "coherence.tif": coherence,
        "land.tif": np.tri(14, 18, 9, np.uint8),
    }
    for name, values in rasters.items():
        with rasterio.open(
            name, "w", "ENVI" if values is z else "GTiff", 18, 14, 1, dtype=values.dtype, **georeferencing
        ) as file:
            file.write(values, 1)
    z.astype(">c8").tofile("pair.diff"), coherence.astype(">f4").tofile("pair.cc")


def write_mri_files():
    nibabel = pytest.importorskip("nibabel")
    phase = samples.noisy_angles(samples.fringes((7, 7, 5), 0.4), 0.1).astype(np.float32)
    volumes = {
        "phase.nii.gz": phase,
        "scanner.nii": np.int16(phase * 4094 / np.pi),
        "echoes.nii.gz": np.stack([phase, -phase], axis=-1),
        "magnitude.nii.gz": 100 + 10 * phase,
        "brain.nii.gz": np.uint8(phase > 0.1),
    }
    for name, values in volumes.items():
        nibabel.Nifti1Image(values, np.diag([1, 1, 2, 1])).to_filename(name)


def write_picture_files():
    normals = samples.noisy(samples.balloons(14, 18), 0.1)
    Image.fromarray(np.uint8((normals + 1) * 127.5)).save("normals.png")
    Image.fromarray(np.tri(14, 18, 9, bool)).save("object.png")
    Image.fromarray(np.uint8(np.random.default_rng(0).normal([90, 120, 200], 10, (14, 18, 3)))).save(
        "photo.png"
    )
    normals[3, 3] = 0
    np.save("normals.npy", normals)


def write_table_files():
    degrees = np.rint(np.repeat([355, 90], 60) + np.random.default_rng(0).normal(0, 8, 120)) % 360
    Path("wind.csv").write_text("time,direction\n" + "".join(f"{row},{d}\n" for row, d in enumerate(degrees)))
    Path("fibres.csv").write_text(
        "depth;angle\n" + "".join(f"{row};{d % 180}\n" for row, d in enumerate(degrees))
    )
    degrees[7] = 999
    Path("buoy.txt").write_text(
        "#hh WDIR\n#hr degT\n" + "".join(f"{row} {d:g}\n" for row, d in enumerate(degrees))
    )


def write_ebsd_files():
    for name in ("map.ctf", "map.ang"):
        positions = map_files.list_positions(8, 10, is_hexagonal=name == "map.ang")
        rotations = map_files.generate_grains(positions)[2]
        map_files.write_map(name, positions, rotations, is_unindexed=np.arange(len(positions)) == 12)


def write_axis_and_attitude_files():
    nibabel, rng = pytest.importorskip("nibabel"), np.random.default_rng(0)
    axes = samples.noisy(np.ones((6, 6, 3, 3)), 0.1) * rng.choice([-1, 1], (6, 6, 3, 1)).astype(np.float32)
    nibabel.Nifti1Image(axes, np.eye(4)).to_filename("dti_V1.nii.gz")
    np.save("fibres.npy", axes)
    rows = np.c_[np.arange(40) / 10, Rotation.from_rotvec(rng.normal(1, 0.02, (40, 3))).as_quat()]
    np.savetxt("imu.csv", rows, "%.5f", ",", header="t,qx,qy,qz,qw", comments="")
    np.savetxt("log.csv", rows, "%.5f", ",")
    np.savetxt("trajectory.txt", rows[:, [0, 0, 0, 0, 1, 2, 3, 4]], "%.5f")


FILE_WRITERS = {
    "axes-and-attitude": write_axis_and_attitude_files,
    "ebsd": write_ebsd_files,
    "insar": write_insar_files,
    "mri": write_mri_files,
    "normals-and-colour": write_picture_files,
    "time-series": write_table_files,
}


@pytest.mark.parametrize("guide", FILE_WRITERS)
def test_guide_commands_and_example_run(guide, command):
    FILE_WRITERS[guide]()
    text = (GUIDES / f"{guide}.md").read_text(encoding="utf-8")
    commands = [shlex.split(line)[1:] for line in text.splitlines() if line.startswith("manifoldmrf ")]
    assert len(commands) >= 3
    for arguments in commands:
        exit_code, stdout, stderr = command(*arguments)
        assert (exit_code, stderr) == (0, ""), arguments
        assert "lower bound" in stdout
    (example,) = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    exec(example, {})
    if guide == "normals-and-colour":
        before, after = (np.asarray(Image.open(name)).std(axis=(0, 1)) for name in ("photo.png", "both.png"))
        assert (after < before / 3).all()
