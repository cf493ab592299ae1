"""Compilation caches and forks, each in a process of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import manifoldmrf as mm

RUN_KERNEL = """
from manifoldmrf.probe_kernel import compute
print(compute(1), "loaded" if compute.stats.cache_hits else "compiled")
"""


def run_python(*arguments, **variables):
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "JAX_"))
    }
    environment |= {name: str(value) for name, value in variables.items()}
    process = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=300
    )
    assert (process.returncode, process.stderr) == (0, "")
    return process.stdout.split()


@pytest.fixture
def package_copy(tmp_path):
    """A copy in the working directory, with a kernel whose callee lies in another file."""
    package = tmp_path / "manifoldmrf"
    shutil.copytree(Path(mm.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "probe_callee.py").write_text(
        "from manifoldmrf._utils.compilation import internal_function\n@internal_function\ndef add(value):\n    return value + 1\n"
    )
    (package / "probe_kernel.py").write_text(
        "from manifoldmrf._utils.compilation import kernel\nfrom manifoldmrf.probe_callee import add\n"
        "@kernel\ndef compute(value):\n    return add(value)\n"
    )
    return package


def test_a_changed_callee_or_a_truncated_entry_is_compiled_again(package_copy):
    assert run_python("-c", RUN_KERNEL) == ["2", "compiled"]
    assert run_python("-c", RUN_KERNEL) == ["2", "loaded"]
    callee = package_copy / "probe_callee.py"
    callee.write_text(callee.read_text().replace("+ 1", "+ 20"))
    assert run_python("-c", RUN_KERNEL) == ["21", "compiled"]
    (entry,) = package_copy.glob("__pycache__/probe_kernel*.nbc")
    entry.write_bytes(entry.read_bytes()[:500])
    assert run_python("-c", RUN_KERNEL) == ["21", "compiled"]
    assert run_python("-c", RUN_KERNEL) == ["21", "loaded"]


def test_kernels_run_without_a_writable_cache(package_copy):
    # A file in place of a directory also stops the root user.
    blocker = package_copy / "__pycache__"
    blocker.touch()
    assert run_python("-c", RUN_KERNEL, HOME=blocker, XDG_CACHE_HOME=blocker) == ["2", "compiled"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs RLIMIT_FSIZE")
def test_kernels_run_when_their_entry_cannot_be_written(package_copy):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert run_python("-B", "-c", limit + RUN_KERNEL) == ["2", "compiled"]


@pytest.mark.skipif(sys.platform != "linux", reason="sets XDG_CACHE_HOME")
def test_a_truncated_or_unwritable_jax_cache_changes_nothing(tmp_path):
    np.save("in.npy", np.random.default_rng(0).normal(0, 0.3, (6, 6)))
    command = ["-m", "manifoldmrf", "denoise", "in.npy", "-o", "out.npy", "--weight", "0.1", "--tol", "0.1"]
    expected = run_python(*command, XDG_CACHE_HOME=tmp_path)[:-1]
    entries = list(tmp_path.glob("manifoldmrf/jax/*"))
    assert entries
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:100])
    assert run_python(*command, XDG_CACHE_HOME=tmp_path)[:-1] == expected
    assert all(entry.stat().st_size > 100 for entry in entries)
    assert run_python(*command, XDG_CACHE_HOME=tmp_path)[:-1] == expected
    assert sorted(tmp_path.glob("manifoldmrf/jax/*")) == sorted(entries)
    assert run_python(*command, XDG_CACHE_HOME=tmp_path / "in.npy")[:-1] == expected


FORK = """
import multiprocessing, warnings
import numpy as np
import manifoldmrf as mm

warnings.simplefilter("ignore")
rng = np.random.default_rng(0)

def solve_field():
    return mm.denoise(rng.normal(0, 0.3, (6, 6)), "circle", 0.1, tol=0.1).status

def solve_chain(time_limit=None):
    return mm.denoise(rng.normal(0, 0.3, 9), "circle", 0.1, time_limit=time_limit, method="auto").status

def solve_lp():
    return mm.solve(mm.discrete.grid_model(rng.random((1, 3, 2)), "potts", 0.2, 0.2), "lp").status

def call_in_child(solve):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            return pool.apply_async(solve).get(100)
        except mm.SolverError as error:
            return "spawn" if "spawn" in str(error) else str(error)

print(call_in_child(solve_field), solve_lp(), call_in_child(solve_lp))
solve_chain(time_limit=0)  # Leaves a compilation running in the background.
print(call_in_child(solve_chain), solve_field(), call_in_child(solve_field))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_child_solves_or_names_the_spawn_method():
    assert run_python("-c", FORK) == [*["certified"] * 5, "spawn"]


def test_only_a_command_exits_without_waiting_for_a_compilation():
    start_job = "import sys, time; from manifoldmrf._utils.threads import start_in_background as start; "
    start_job += "start(lambda: time.sleep({}) or print('finished')); print('started'); "
    assert run_python("-c", start_job.format(0.2)) == ["started", "finished"]
    run_command = "from manifoldmrf.cli import main; main._run_command = lambda _: 0; sys.exit(main.main())"
    assert run_python("-c", start_job.format(200) + run_command, "demo") == ["started"]
