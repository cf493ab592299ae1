"""Reading and writing .ctf and .ang files, without a solve."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist, squareform
from scipy.spatial.transform import Rotation

from manifoldmrf import InputError, tv_model
from manifoldmrf.io.ebsd import euler
from manifoldmrf.io.loading import read_source
from manifoldmrf.io.reader_types import Reading
from tests.io.ebsd.map_files import generate_grains, list_positions, parse_map, write_map

NAMES = ["in.ctf", "in.ang"]


def write_small_map(name, is_hexagonal=False, **options):
    positions = list_positions(4, 5, is_hexagonal)
    rotations = generate_grains(positions)[2]
    write_map(name, positions, rotations, **options)
    return positions, rotations


def edit_file(name, pattern, replacement, count=0):
    content, match_count = re.subn(pattern, replacement, Path(name).read_bytes(), count=count, flags=re.M)
    assert match_count
    Path(name).write_bytes(content)


@given(st.tuples(*[st.floats(-7, 7)] * 3))
@example((1.0, 0.0, 2.0))
@example((1.0, np.pi, 2.0))
def test_euler_angles_match_scipy(angles):
    quaternions, expected = (
        euler.convert_to_quaternions(np.array([angles])),
        Rotation.from_euler("ZXZ", angles),
    )
    np.testing.assert_allclose(quaternions[0], expected.as_quat(), atol=3e-15)
    assert Rotation.from_euler("ZXZ", euler.convert_to_angles(quaternions)[0]).approx_equal(expected, 1e-14)


@pytest.mark.parametrize("name", NAMES)
def test_square_map_is_a_grid_of_quaternions(name):
    rotations = write_small_map(name, is_unindexed=np.arange(20) == 7)[1]
    source = read_source(name, Reading())
    assert source.data.shape == (4, 5, 4)
    assert source.stored.model_settings == {"symmetry": "m-3m", "edges": None}
    assert np.argwhere(np.isnan(source.data[..., 0])).tolist() == [[1, 2]]
    cosines = np.abs(np.vecdot(source.data.reshape(-1, 4), rotations.as_quat()))
    assert np.nanmin(cosines) > 1 - 1e-10
    source.plan_output("out" + name[2:]).write(source.data)
    assert Path("out" + name[2:]).read_bytes() == Path(name).read_bytes()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("is_hexagonal", "omitted"), [(True, []), (True, [0, 6]), (False, [0, 6])])
def test_edges_join_the_nearest_points(name, is_hexagonal, omitted):
    positions = write_small_map(name, is_hexagonal)[0]
    lines = Path(name).read_bytes().splitlines(keepends=True)
    order = np.random.default_rng(0).permutation(np.delete(np.arange(len(positions)), omitted))
    Path(name).write_bytes(
        b"".join(lines[: -len(positions)] + [lines[index - len(positions)] for index in order])
    )
    edges = read_source(name, Reading()).stored.model_settings["edges"]
    expected = np.argwhere(np.triu(squareform(pdist(positions[order]) < 0.51)))
    assert sorted(np.sort(edges).tolist()) == expected.tolist()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (rb"\r\n", b"\n"),
        (rb"\r\n", b"\r"),
        (rb"\r\n", b"\t\r\n\r\n"),
        (rb"\r\n\Z", b""),
        (rb"\A", b"\xef\xbb\xbf"),
        (rb"(?<=\d)\.(?=\d)", b","),
        (rb"\t", b"  "),
        (rb"(?i)(step\W+)\d\S*", rb"\g<1>0.4999"),
        (rb"(?i)(step\W+)\d\S*", rb"\g<1>1"),
        (rb"(?i)^.*(step|cells|ncols|nrows).*\n", b""),
    ],
)
def test_dialects_give_the_same_map_and_round_trip(name, pattern, replacement):
    write_small_map(name)
    expected, output = read_source(name, Reading()), "out" + name[2:]
    edit_file(name, pattern, replacement)
    source = read_source(name, Reading())
    np.testing.assert_array_equal(source.data, expected.data)
    assert (source.stored.model_settings, source.spacing) == (expected.stored.model_settings, None)
    source.plan_output(output).write(source.data[::-1])
    assert np.abs(np.vecdot(source.read_solution(output), source.data[::-1])).min() > 1 - 1e-15
    before, after = (re.sub(rb"\d", b"", Path(path).read_bytes()) for path in (name, output))
    assert before == after


@pytest.mark.parametrize(
    ("name", "header", "expected"),
    [
        ("in.ctf", "4.9;4.9;5.4\t90;90;120\tQuartz\t7\t152", "-31m"),
        ("in.ctf", "4.9;4.9;5.4\t90;90;120\tCr2N\t7\t162", "-3m"),
        ("in.ctf", "5.1;5.2;5.3\t90.000;99.220;90.000\tZrO2\t2\t14\t\t\tref", "2/m"),
        ("in.ctf", "5,1;5,2;5,3\t90;90;97,8\t\t2\t11", "112/m"),
        ("in.ctf", "5.4;5.4;5.4\t90;90;90\tPyrite\t10", "m-3"),
        ("in.ang", "32", "-3m"),
        ("in.ang", "2", "112/m"),
        ("in.ang", "2\r\n# LatticeConstants 5.1 5.2 5.3  90.000  99.220  90.000", "2/m"),
        ("in.ang", "22", "mmm"),
        ("in.ang", "622", "6/mmm"),
    ],
)
def test_symmetry_comes_from_the_header(name, header, expected):
    write_small_map(name, phase_headers=[header])
    assert read_source(name, Reading()).stored.model_settings["symmetry"] == expected
    assert read_source(name, Reading(symmetry="4mm")).stored.model_settings["symmetry"] == "4/mmm"


@pytest.mark.parametrize("name", NAMES)
def test_phases_are_indexed_by_their_number(name):
    write_small_map(name, phases=np.tile([2, 2, 1, 1, 0], 4))
    settings = read_source(name, Reading()).stored.model_settings
    assert settings["symmetry"] == ["m-3m", "6/mmm"]
    assert settings["phases"].tolist() == [[1, 1, 0, 0, -1]] * 4


@pytest.mark.parametrize(
    ("name", "pattern", "replacement", "message"),
    [
        ("in.ctf", rb"(.*\n){3}\Z", b"", "truncated: it has 17 points, and XCells and YCells .* give 20"),
        ("in.ang", rb"(.*\n){5}\Z", b"", "truncated: it has 15 points"),
        ("in.ctf", rb"\t45\r\n\Z", b"", "line 30: it has 10 of 11 cells"),
        ("in.ctf", rb"\t7\t0\t", b"\t7\t0\tx", "line 11, column 6: 'x.*' is not a number"),
        ("in.ctf", rb"^1\t0.5000", b"1\t0.0000", "line 12: the point has the coordinates of line 11"),
        ("in.ctf", rb"^1\t0.5000", b"1\t0.6700", "line 12: x = 0.67 is not on a regular grid"),
        ("in.ctf", rb"^1\t0.5000", b"1\tnan", "line 12: a coordinate is not a finite"),
        (
            "in.ctf",
            rb"^1\t0.5000",
            b"3\t0.5000",
            "no symmetry for phase 3, which line 12 uses; give --symmetry",
        ),
        ("in.ctf", rb"\t11\t225", b"\t12\t225", "unknown symmetry 'Laue group 12'"),
        ("in.ctf", rb"\tEuler1", b";Euler1", "no line names the columns"),
        ("in.ctf", rb"(?s)(?<=BS\r\n).*", b"", "has no points"),
        (
            "in.ang",
            rb"^  \d",
            b" 91",
            "line 13: an Euler angle exceeds one turn in radians; give --unit degrees",
        ),
        ("in.ang", rb"^# Symmetry.*\n", b"", "no symmetry for phase 0"),
        ("in.ang", rb"\A", b"\xff\xfe#\0", "UTF-16"),
    ],
)
def test_invalid_maps_name_the_cause(name, pattern, replacement, message):
    write_small_map(name)
    edit_file(name, pattern, replacement, count=1)
    with pytest.raises(InputError, match=message):
        read_source(name, Reading())


def test_descending_coordinates_keep_the_order_of_the_scan():
    write_small_map("in.ctf")
    expected = read_source("in.ctf", Reading()).data
    edit_file("in.ctf", rb"^1\t(\S+)\t", rb"1\t-\1\t-")
    np.testing.assert_array_equal(read_source("in.ctf", Reading()).data, expected)


def test_ctf_in_radians_needs_the_unit():
    rotations = write_small_map("in.ctf")[1]
    edit_file(
        "in.ctf",
        rb"(?<=\t7\t0\t)(\S+)\t(\S+)\t(\S+)",
        lambda match: b"%.7f\t%.7f\t%.7f" % tuple(np.radians(np.array(match.groups(), float))),
    )
    with pytest.raises(InputError, match="--unit radians"):
        read_source("in.ctf", Reading())
    data = read_source("in.ctf", Reading(unit="radians")).data
    assert Rotation.from_quat(data.reshape(-1, 4)).approx_equal(rotations, 1e-5).all()


def test_ctf_with_a_z_column_is_a_volume():
    write_small_map("in.ctf")
    header, body = Path("in.ctf").read_bytes().split(b"BS\r\n")
    Path("in.ctf").write_bytes(
        header + b"BS\tZ\r\n" + b"".join(body.replace(b"\r", b"\t%d\r" % z) for z in (0, 2))
    )
    source = read_source("in.ctf", Reading())
    assert (source.shape, source.spacing) == ((2, 4, 5), (2, 0.5, 0.5))


@pytest.mark.parametrize(("name", "expected"), [("nickel.ctf", 20.107), ("titanium.ang", 23.466)])
def test_real_maps_have_the_reference_energy(shared_data, name, expected):
    source = read_source(shared_data / "orientation" / name, Reading())
    settings = {"edge_cost": "truncated", "edge_scale": np.radians(10), **source.stored.model_settings}
    model = tv_model(source.data, "rotation", np.radians(0.5), **settings)
    assert model.energy(source.data) == pytest.approx(expected, abs=3e-3)


@pytest.mark.parametrize("name", NAMES)
def test_orix_reads_the_output(name):
    orix_io = pytest.importorskip("orix.io")
    write_small_map(name)
    edit_file(name, rb"[\x80-\xff]", b"u")
    edit_file(
        name,
        rb"^(# Symmetry.*\n|JobMode.*\n)",
        rb"\1# LatticeConstants 3 3 3 90 90 90\r\n" if name == "in.ang" else rb"\1",
    )
    source, output = read_source(name, Reading()), "out" + name[2:]
    source.plan_output(output).write(source.data[::-1])
    # orix stores the inverse rotation, scalar first.
    loaded = Rotation.from_quat(orix_io.load(output).rotations.data, scalar_first=True).inv()
    assert loaded.approx_equal(Rotation.from_quat(source.data[::-1].reshape(-1, 4)), 1e-6).all()
    assert loaded.approx_equal(parse_map(output)[2], 1e-6).all()
