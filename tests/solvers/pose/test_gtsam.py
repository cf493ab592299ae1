import re
from pathlib import Path

import numpy as np
import pytest

import manifoldmrf as mm
from tests.solvers.pose.helpers import save_graph

gtsam = pytest.importorskip("gtsam")


@pytest.mark.parametrize("dim", [2, 3])
def test_gtsam_reads_output_with_comments_and_fix_lines(command, tmp_path, dim):
    graph = mm.pose.simulate(20, dim)[0]
    path = save_graph(graph)
    path.write_text(f"# recorded on Monday\nFIX 3\n{path.read_text()}")
    assert command("pose", path, "-o", tmp_path / "out.g2o", "--refine", "none")[0] == 0
    factors, values = gtsam.readG2o(str(tmp_path / "out.g2o"), dim == 3)
    assert (factors.size(), values.size()) == (len(graph.edges), 20)
    poses = [(values.atPose2(k) if dim == 2 else values.atPose3(k)).matrix() for k in range(20)]
    assert graph.energy(poses) == pytest.approx(mm.solve(graph).energy)


def test_documented_gtsam_example_improves_on_the_odometry_start():
    guide = (Path(__file__).parents[3] / "docs" / "guides" / "pose.md").read_text(encoding="utf-8")
    example = re.search(r"## GTSAM.*?```python\n(.*?)```", guide, re.DOTALL)[1]
    graph = mm.pose.simulate(100, rotation_noise=0.3, closures=0.15, seed=7)[0]
    odometry = gtsam.readG2o(str(save_graph(graph)), False)[1]
    namespace = {}
    exec(example, namespace)
    factors, estimate = namespace["factors"], namespace["estimate"]
    assert factors.error(estimate) < 0.9 * factors.error(
        gtsam.LevenbergMarquardtOptimizer(factors, odometry).optimize()
    )
    refined_chi2 = mm.pose.chi2(graph, mm.pose.refine_chi2(graph, namespace["result"].x))
    np.testing.assert_allclose(2 * factors.error(estimate), refined_chi2, rtol=0.02)
