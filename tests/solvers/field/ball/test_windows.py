"""The iteration in windows equals the iteration on the whole grid."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import manifoldmrf as mm
from manifoldmrf.solvers.field.ball import windows
from manifoldmrf.solvers.field.ball.iteration import Iteration


@pytest.mark.parametrize(("shape", "manifold"), [((110, 130), "circle"), ((9000, 5), "sphere")])
def test_windowed_iterates_match_the_whole_grid(shape, manifold, monkeypatch):
    rng = np.random.default_rng(0)
    data = np.where(rng.random(shape) < 0.01, np.nan, rng.normal(1, 0.3, shape))
    model = mm.tv_model(data, manifold, 2, "chordal", offsets=[0.1, 0.2] if manifold == "circle" else None)
    whole = Iteration(model)
    monkeypatch.setattr(windows, "_MAX_WINDOW_NODES", 8000)
    windowed = Iteration(model)
    for iteration in (whole, windowed, whole, windowed):
        iteration.advance(windows.MAX_BLOCK_ITERATIONS)
    assert windowed._windows is not None
    assert np.allclose(windowed.get_point(), whole.get_point(), atol=1e-4)
    assert np.allclose(windowed.get_duals(), whole.get_duals(), atol=1e-4)
    assert windowed.estimate_progress() == pytest.approx(whole.estimate_progress(), rel=1e-3)


@given(shape=st.tuples(st.integers(2, 30_000), st.integers(2, 30_000)) | st.tuples(st.integers(2, 10**8)))
def test_windows_fit_the_limit_and_partition_each_axis(shape):
    spans_by_axis = list(map(windows._compute_spans, shape, windows._select_window_counts(shape)))
    assert np.prod([spans[0][0].stop for spans in spans_by_axis]) <= windows._MAX_WINDOW_NODES
    for size, spans in zip(shape, spans_by_axis, strict=True):
        assert [inner.start for _, inner, _ in spans] + [size] == [0] + [inner.stop for _, inner, _ in spans]
        for outer, inner, _ in spans:
            assert 0 <= outer.start <= max(inner.start - windows._MARGIN, 0)
            assert min(inner.stop + windows._MARGIN, size) <= outer.stop <= size
