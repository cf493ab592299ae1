"""The choice of the conic solver when the user names none."""

import numpy as np
import pytest

import manifoldmrf as mm
from manifoldmrf.solvers.sos import sdp

MODEL = mm.tv_model(np.array([0.0, 2.0, -1.0]), "circle", 0.4, "chordal")


def test_clarabel_is_the_default_and_as_accurate_as_scs():
    default = mm.solve(MODEL, "sdp", degree=3)
    with_options = mm.solve(MODEL, "sdp", degree=3, solver_options={"eps_abs": 1e-7})
    assert [result.details["sdp"]["solver"] for result in (default, with_options)] == ["CLARABEL", "SCS"]
    assert default.lower_bound == pytest.approx(with_options.lower_bound, rel=1e-4)


def test_scs_replaces_a_failed_default_solver(monkeypatch):
    solve_program = sdp.solve_program

    def fail_with_clarabel(program, run, solver, *arguments, **options):
        if solver == "CLARABEL":
            raise mm.SolverError("CLARABEL failed")
        return solve_program(program, run, solver, *arguments, **options)

    monkeypatch.setattr(sdp, "solve_program", fail_with_clarabel)
    assert mm.solve(MODEL, "sdp").details["sdp"]["solver"] == "SCS"
    with pytest.raises(mm.SolverError):
        mm.solve(MODEL, "sdp", solver="CLARABEL")
