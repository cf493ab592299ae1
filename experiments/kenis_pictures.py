"""Kenis et al.: noisy and denoised chromaticity, from the standard pictures or from any photograph and mask."""

import argparse
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from experiments import figures, harness, kenis_methods, photographs
from manifoldmrf._utils.disk_array import save_arrays
from manifoldmrf._utils.files import atomic_output

# At the default `tol`, degree 2 would stop after its warm start.
METHODS = {
    "degree 2": kenis_methods.get_hierarchy_options(2) | {"tol": 1e-6, "time_limit": 60},
    "default": {},
}


def load_photographs(args: argparse.Namespace) -> list[photographs.Photograph]:
    if args.photo is None:
        return photographs.load_experiments(args)
    picture = photographs.read_picture(args.photo)
    keep = None
    if args.mask is not None:
        keep = np.asarray(photographs.read_picture(args.mask).convert("L").resize(picture.size)) > 127
    return [photographs.add_chroma_noise(args.photo.stem, picture, picture.size[::-1], keep)]


def main(args: argparse.Namespace) -> None:
    table, pictures = harness.Table("kenis_pictures", args.out), {}
    for photograph in load_photographs(args):
        model, images = photograph.build_model(), [photograph.clean, photograph.to_rgb(photograph.chroma)]
        for name, options in METHODS.items():
            result, row = kenis_methods.run_method(model, options | ({"tol": 1e-3} if args.quick else {}))
            table.add_row(picture=photograph.name, method=name, **row)
            images.append(photograph.to_rgb(result.x))
        pictures[photograph.name] = np.rint(255 * np.stack(images)).astype(np.uint8)
    with atomic_output(stored := table.path.with_suffix(".npz")) as temporary_path:
        save_arrays(temporary_path, pictures)
    figures.save_figure(table, lambda rows: draw_figure(rows, np.load(stored)), ".jpg")


def draw_figure(rows: list[figures.Row], pictures: Mapping[str, np.ndarray]) -> Figure:
    height = sum(3 * images.shape[1] / images.shape[2] + 0.5 for images in pictures.values())
    figure = Figure(figsize=(12, height), layout="constrained")
    for name, panels in zip(pictures, figure.subplots(len(pictures), 4, squeeze=False), strict=True):
        titles = ["original", "noisy chromaticity"] + [
            f"{row['method']}, gap {row['gap']:.1e}\n({kenis_methods.describe_solver([row])})"
            for row in figures.select_rows(rows, picture=name)
        ]
        for axes, image, title in zip(panels, pictures[name], titles, strict=True):
            axes.imshow(image)
            axes.set(title=title, xticks=[], yticks=[])
    return figure


if __name__ == "__main__":
    parser = harness.build_parser(__doc__)
    parser.add_argument("--photo", type=Path, metavar="FILE", help="a photograph to denoise")
    parser.add_argument("--mask", type=Path, metavar="FILE", help="a mask whose dark pixels are missing data")
    main(parser.parse_args())
