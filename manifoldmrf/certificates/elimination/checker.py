"""The checker of variable elimination on a subset of the labels.

The array "kept" marks that subset, in the layout of the variables' unary costs, and "order" lists the variables
that keep two or more labels. A labelling either takes only kept labels, and then costs at least the minimum that
elimination computes, or it takes a removed label, whose bound comes from the optional array "messages".

Rounded addition is monotone, so the computed minimum is at most the rounded sum of the optimum's F terms. Lowering
each term by (F + 4) eps times its magnitude covers that sum's error, in any order of summation.
"""

from typing import Any

import numpy as np

from manifoldmrf._utils.errors import CertificateError
from manifoldmrf.certificates import reparametrization
from manifoldmrf.certificates.certificate import Certificate
from manifoldmrf.certificates.elimination import buckets
from manifoldmrf.certificates.margins import EPS
from manifoldmrf.models.discrete import DiscreteModel
from manifoldmrf.models.discrete_restriction import LabelSubset

MAX_FACTOR_COUNT = 100_000
"""The limit on a model's nodes and edges, each of which takes a few NumPy calls."""
MAX_FACTOR_ENTRIES = 50_000_000
LIMITS = (
    f"{MAX_FACTOR_COUNT:,} nodes and edges with {MAX_FACTOR_ENTRIES:,} costs, {buckets.MAX_TABLE_SIZE:,} entries in an "
    f"intermediate table, {buckets.MAX_ADDITIONS:,} additions and {buckets.MAX_BYTES // 2**30} GiB"
)


def supports_size(model: DiscreteModel, max_factor_count: int = MAX_FACTOR_COUNT) -> bool:
    """Whether the model's factors are few and small enough to be listed as dense tables."""
    return (
        len(model.label_counts) + len(model.edges) <= max_factor_count
        and model.count_factor_entries() <= MAX_FACTOR_ENTRIES
    )


def compute_lower_bound(model: DiscreteModel, certificate: Certificate) -> float:
    if not supports_size(model):
        raise CertificateError(f"the model exceeds a limit of variable elimination: {LIMITS}")
    kept = certificate.get_array("kept", (int(model.node_starts[model.variable_count]),), "b").astype(bool)
    subset, order = LabelSubset(model, kept), certificate.get_array("order", (None,), "iu")
    if 0 in subset.label_counts:
        raise CertificateError(f"the certificate keeps no label of variable {subset.label_counts.index(0)}")
    if not np.array_equal(np.sort(order), subset.free_variables):
        raise CertificateError(
            "the certificate's 'order' must list each variable with several kept labels once"
        )
    if buckets.count_additions(subset.label_counts, subset.scopes, order.tolist()) == np.inf:
        raise CertificateError(f"the certificate's 'order' exceeds a limit of variable elimination: {LIMITS}")

    removed_bound = compute_label_bounds(model, certificate).min(initial=np.inf, where=~kept)
    margin = EPS * (len(subset.scopes) + 4)
    factors = [
        (scope, table * np.where(table > 0, 1 - margin, 1 + margin))
        for scope, table in subset.iterate_factors()
    ]
    solution = buckets.eliminate_variables(subset.label_counts, factors, order.tolist())
    assert solution is not None
    minimum = solution[0]
    if model.offsets.size:
        # An angular cost has an absolute error, since it is a difference of angles.
        minimum -= 32 * EPS * model.weights.sum()
    return float(np.minimum(minimum, removed_bound))


def compute_label_bounds(model: DiscreteModel, certificate: Certificate | None) -> np.ndarray:
    """For each label of each variable, a lower bound on the energy of the labellings that take it."""
    unary = model.unary[: model.node_starts[model.variable_count]]
    if certificate is None or "messages" not in certificate.arrays:
        return np.where(unary == np.inf, np.inf, -np.inf)
    return reparametrization.compute_label_bounds(model, certificate)[: len(unary)]


def compute_gap_map(model: DiscreteModel, certificate: Certificate, x: Any) -> np.ndarray:
    """Divide the gap equally among the variables, since this bound is not a sum over them."""
    energy, bound = model.energy(x), compute_lower_bound(model, certificate)
    return np.full(model.shape, (energy - (bound if bound < np.inf else 0)) / model.variable_count)
