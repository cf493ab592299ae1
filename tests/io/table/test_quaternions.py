"""Finding the quaternion among the columns of a table."""

from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from manifoldmrf import InputError
from manifoldmrf.io.loading import read_source
from manifoldmrf.io.reader_types import Reading

QUATERNIONS = Rotation.from_rotvec(np.linspace([0.2, 0.4, 1.0], [0.5, 0.1, 1.2], 6)).as_quat().round(6)


def write_table(header, row_template):
    rows = [row_template.format(t=t + 0.5, x=x, y=y, z=z, w=w) for t, (x, y, z, w) in enumerate(QUATERNIONS)]
    Path("in.csv").write_text("\n".join([header, *rows]))


@pytest.mark.parametrize(
    ("header", "row_template", "options"),
    [
        ("t,qw,qx,qy,qz", "{t},{w},{x},{y},{z}", {}),
        ("t,qw,qx,qy,qz\ns,-,-,-,-", "{t},{w},{x},{y},{z}", {}),
        ("x,y,z,w", "{x},{y},{z},{w}", {}),
        ("Orientation;;;;Time\nZ;Y;X;W;", "{z};{y};{x};{w};{t}", {}),
        ("q0,q1,q2,q3", "{w},{x},{y},{z}", {}),
        ("x,y,z,w,x,y,z", "3,4,5,{w},{x},{y},{z}", {}),
        ("Time (s);Orientation;;;;Gyroscope;;;\n;W;X;Y;Z;X;Y;Z;", "{t};{w};{x};{y};{z};3;4;5", {}),
        ("#timestamp, p_x [m], q_RS_w [], q_RS_x [], q_RS_y [], q_RS_z []", "{t},7,{w},{x},{y},{z}", {}),
        (
            "%time,field.orientation.x,field.orientation.y,field.orientation.z,field.orientation.w",
            "{t},{x},{y},{z},{w}",
            {},
        ),
        ("quat_real,quat_i,quat_j,quat_k,label", "{w},{x},{y},{z},walk", {}),
        ("# timestamp tx ty tz qx qy qz qw", "{t} 1 2 3 {x} {y} {z} {w}", {}),
        ("", "{t} 1 2 3 {x} {y} {z} {w}", {}),
        ("", "{t},{w},{x},{y},{z}", {"manifold": "rotation", "quaternion_order": "wxyz"}),
        ("t,qw,qx,qy,qz", "{t},{w},{x},{y},{z}", {"column": "qx,qy,qz,qw"}),
    ],
)
def test_layouts_give_scalar_last_quaternions(header, row_template, options):
    write_table(header, row_template)
    source = read_source("in.csv", Reading(**options))
    assert source.coding.manifold == "rotation"
    np.testing.assert_array_equal(source.data, QUATERNIONS)
    source.plan_output("out.csv").write(QUATERNIONS[::-1])
    np.testing.assert_allclose(source.read_solution("out.csv"), QUATERNIONS[::-1], atol=1e-14)


@pytest.mark.parametrize(
    ("header", "row_template", "options", "message"),
    [
        (
            "aw,ax,ay,az,bw,bx,by,bz",
            "{w},{x},{y},{z},{w},{x},{y},{z}",
            {},
            "--column 1,2,3,4 or --column 5,6,7,8",
        ),
        ("", "{t},{w},{x},{y},{z}", {}, "--column 2,3,4,5 with --manifold rotation"),
        ("q1,q2,q3,q4", "{w},{x},{y},{z}", {"symmetry": "m-3m"}, "--quaternion-order"),
        ("w,x,y,z", "{t},{x},{y},{z}", {}, "choose with --column"),
        ("a,b,c,d,e", "{t},3,{x},{y},{z}", {"manifold": "rotation"}, "no four adjacent columns"),
    ],
)
def test_ambiguous_columns_are_rejected(header, row_template, options, message):
    write_table(header, row_template)
    with pytest.raises(InputError, match=message):
        read_source("in.csv", Reading(**options))
