"""Generated .ctf and .ang files, and an independent parser and misorientation for them."""

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

CUBIC, HEXAGONAL = Rotation.create_group("O"), Rotation.create_group("D6")
CTF_PHASES = ("3.57;3.57;3.57\t90;90;90\tIron fcc\t11\t225", "2.95;2.95;4.68\t90;90;120\tTi 6 4\t9\t194")


def list_positions(height, width, is_hexagonal=False):
    """x and y in the files' order, with a step of 0.5."""
    shift, y_step = (0.25, 0.25 * 3**0.5) if is_hexagonal else (0, 0.5)
    return np.array(
        [
            (0.5 * column + shift * (row % 2), y_step * row)
            for row in range(height)
            for column in range(width - (is_hexagonal and row % 2))
        ]
    )


def generate_grains(positions, groups=(CUBIC, CUBIC), noise_degrees=0.4, seed=0):
    """A left and a right grain: each point's grain, its true rotation, and a noisy random equivalent."""
    rng = np.random.default_rng(seed)
    grains = (positions[:, 0] > positions[:, 0].mean() + 0.1).astype(int)
    truth = Rotation.from_euler("ZXZ", [[20, 50, 300], [140, 100, 15]], degrees=True)[grains]
    noise = Rotation.from_rotvec(rng.normal(0, np.radians(noise_degrees), (len(grains), 3)))
    operators = Rotation.from_quat([rng.choice(groups[grain].as_quat()) for grain in grains])
    return grains, truth, truth * noise * operators


def compute_misorientation(first, second, group):
    """In degrees, by brute force."""
    return np.degrees(np.min([(first.inv() * second * operator).magnitude() for operator in group], axis=0))


def write_map(name, positions, rotations, phases=None, is_unindexed=None, phase_headers=None):
    """Write the format of the suffix. With `phases` from 1, the header has a cubic and a hexagonal phase."""
    is_ctf, count = name.endswith(".ctf"), len(positions)
    angles = rotations.as_euler("ZXZ", degrees=is_ctf) % (360 if is_ctf else 2 * np.pi)
    is_unindexed = np.zeros(count, bool) if is_unindexed is None else is_unindexed
    row_lengths = np.unique(positions[:, 1], return_counts=True)[1]
    y_step = np.unique(positions[:, 1])[1]
    if is_ctf:
        phase_headers = phase_headers or CTF_PHASES[: 1 if phases is None else 2]
        lines = [
            "Channel Text File",
            "Prj\tC:\\5 µm, Müller.cpr",
            "JobMode\tGrid",
            f"XCells\t{row_lengths.min()}",
        ]
        lines += [f"YCells\t{len(row_lengths)}", "XStep\t0.5", f"YStep\t{y_step:.4f}"]
        lines += [f"Phases\t{len(phase_headers)}", *phase_headers]
        lines.append("Phase\tX\tY\tBands\tError\tEuler1\tEuler2\tEuler3\tMAD\tBC\tBS")
    else:
        lines = ["# TEM_PIXperUM 1.000000", "#"]
        for number, code in reversed(
            list(enumerate(phase_headers or [43, 62][: 1 if phases is None else 2], 1))
        ):
            lines += [
                f"# Phase {number}",
                "# MaterialName  \tµ phase",
                f"# Symmetry              {code}",
                "#",
            ]
        lines += [
            f"# GRID: {'Hex' if y_step < 0.5 else 'Sqr'}Grid",
            "# XSTEP: 0.500000",
            f"# YSTEP: {y_step:.6f}",
        ]
        lines += [
            f"# NCOLS_ODD: {row_lengths[0]}",
            f"# NCOLS_EVEN: {row_lengths[1]}",
            f"# NROWS: {len(row_lengths)}",
        ]
    phases = np.full(count, int(is_ctf)) if phases is None else phases
    for index, ((x, y), triple, phase, is_missing) in enumerate(
        zip(positions, angles, phases, is_unindexed, strict=True)
    ):
        if is_ctf:
            cells = "\t".join(f"{0 if is_missing else angle:.4f}" for angle in triple)
            lines.append(
                f"{0 if is_missing else phase}\t{x:.4f}\t{y:.4f}\t7\t{3 * is_missing}\t{cells}\t0.3344\t{index}\t45"
            )
        else:
            cells = " ".join(f"{4 * np.pi if is_missing else angle:9.5f}" for angle in triple)
            quality = "-1.000  0" if is_missing else f" 0.667 {phase:2d}"
            lines.append(f"{cells} {x:12.5f} {y:12.5f} {index:.1f} {quality}      1  1.200")
    Path(name).write_bytes("".join(line + "\r\n" for line in lines).encode("cp1252"))


def parse_map(name):
    """The header's lines, the cells other than the Euler angles, and the rotations."""
    lines, is_ctf = Path(name).read_bytes().replace(b",", b".").split(b"\r\n")[:-1], name.endswith(".ctf")
    start = next(index for index, line in enumerate(lines) if line.split()[0].replace(b".", b"", 1).isdigit())
    cells, columns = np.array([line.split() for line in lines[start:]]), [5, 6, 7] if is_ctf else [0, 1, 2]
    rotations = Rotation.from_euler("ZXZ", cells[:, columns].astype(float), degrees=is_ctf)
    return lines[:start], np.delete(cells, columns, axis=1), rotations
