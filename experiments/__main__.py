"""Run every experiment, skipping those that have finished with the same options."""

import json
import runpy
import sys
import time
import traceback
from pathlib import Path

from experiments import harness
from manifoldmrf._utils.files import atomic_output

EXPERIMENTS = (
    "kenis_pictures",
    "kenis_label_bias",
    "kenis_scaling",
    "kenis_degree",
    "kenis_table",
    "kenis_phase",
    "pose_panels",
    "nesterov_smoothing",
    "partial_optimality",
    "fastpd_flows",
    "discrete_solvers",
)


def main() -> int:
    parser = harness.build_parser(__doc__, EXPERIMENTS)
    args = parser.parse_args()
    if args.data is not None and not args.data.is_dir():
        parser.error(f"--data {args.data} is not a directory")
    options = ["--quick"] * args.quick + (["--data", str(args.data)] if args.data else [])
    progress_path, failed = args.out / "finished.json", []
    completed = json.loads(progress_path.read_text()) if progress_path.exists() else {}
    for number, name in enumerate(args.only, 1):
        heading = f"[{number}/{len(args.only)}] {name}"
        if completed.get(name) == options and (args.out / f"{name}.json").exists():
            print(f"{heading}: already finished; delete {args.out / name}.json to run it again")
            continue
        print(heading, flush=True)
        started, completed[name] = time.perf_counter(), None
        _save_progress(completed, progress_path)
        if not _run_experiment(name, ["--out", str(args.out), *options]):
            failed.append(name)
            continue
        print(f"{heading}: {time.perf_counter() - started:.0f} s", flush=True)
        completed[name] = options
        _save_progress(completed, progress_path)
    if failed:
        print(f"failed: {', '.join(failed)}", file=sys.stderr)
    return int(bool(failed))


def _run_experiment(name: str, arguments: list[str]) -> bool:
    """Run a script in this process, so that all share imports and compiled kernels. Return whether it succeeded."""
    sys.argv[1:] = arguments
    try:
        runpy.run_module(f"experiments.{name}", run_name="__main__")
    except Exception:
        traceback.print_exc()
        return False
    return True


def _save_progress(completed: dict[str, list[str] | None], progress_path: Path) -> None:
    progress_path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_output(progress_path) as temporary_path:
        temporary_path.write_text(json.dumps(completed, indent=1))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("interrupted; the same command resumes")
