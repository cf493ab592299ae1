"""The state of one solve: the best point and bound so far, the time limit, and interrupts."""

from __future__ import annotations

import contextlib
import functools
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from typing import Any

import numpy as np

from manifoldmrf._utils.errors import SolverError
from manifoldmrf._utils.threads import start_once_in_background
from manifoldmrf.certificates.certificate import Certificate
from manifoldmrf.certificates.verify import compute_gap_map, verify
from manifoldmrf.models.base import Model
from manifoldmrf.models.gap import compute_gap, is_certified
from manifoldmrf.models.result import Result, Snapshot, Status

_MIN_TOLERANCE = 2.0**-42
"""Rounding margins make up a relative gap this small, so no solver continues below it."""


class SolverState:
    """Solvers submit points and certificates here, and poll `should_stop`. Only the checker computes a bound.

    Every solver calls `update_primal` before it first stops, so that there is always a result.

    Attributes:
        max_compilation_overrun: How many seconds beyond the time limit a solver waits for a compilation without
            which it has no useful result.
    """

    max_compilation_overrun = 0.25

    def __init__(
        self,
        model: Model,
        method: str,
        tol: float,
        time_limit: float = math.inf,
        callback: Callable[[SolverState], None] | None = None,
        interrupt: threading.Event | None = None,
    ) -> None:
        self.model, self.method, self.tol = model, method, tol
        self._x: Any = None
        self.energy = math.inf
        self._certificate: Certificate | None = None
        self._fetch_x: Callable[[], Any] | None = None
        self._fetch_certificate: Callable[[], Certificate] | None = None
        self.lower_bound = -math.inf
        self.details: dict[str, Any] = {}
        self.history: list[Snapshot] = []
        self._callback = callback
        self._start = time.perf_counter()
        self._time_limit = time_limit
        self._interrupt = interrupt or threading.Event()
        self._gap_cache = ((self.energy, self.lower_bound), math.inf)

    def create_child(
        self,
        model: Model,
        tol: float | None = None,
        time_limit: float = math.inf,
        callback: Callable[[SolverState], None] | None = None,
    ) -> SolverState:
        """The state for a subproblem, which shares this one's deadline and interrupt."""
        tol = self.tol if tol is None else tol
        return SolverState(
            model, self.method, tol, min(time_limit, self.remaining_seconds), callback, self._interrupt
        )

    @property
    def x(self) -> Any:
        """The best point, or None before the first. Reading it copies it from a device."""
        if self._fetch_x is not None:
            self._x, self._fetch_x = self._fetch_x(), None
        return self._x

    @x.setter
    def x(self, x: Any) -> None:
        self._x, self._fetch_x = x, None

    @property
    def certificate(self) -> Certificate | None:
        """The certificate of `lower_bound`. Reading it copies it from a device."""
        if self._fetch_certificate is not None:
            self._certificate, self._fetch_certificate = self._fetch_certificate(), None
        return self._certificate

    @certificate.setter
    def certificate(self, certificate: Certificate | None) -> None:
        self._certificate, self._fetch_certificate = certificate, None

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._start

    @property
    def remaining_seconds(self) -> float:
        """Infinite without a time limit."""
        return max(self._time_limit - self.seconds, 0.0)

    @property
    def gap(self) -> float:
        if (key := (self.energy, self.lower_bound)) != self._gap_cache[0]:
            self._gap_cache = key, compute_gap(*key, lambda: self.model.is_zero_to_rounding(self._x, *key))
        return self._gap_cache[1]

    @property
    def is_certified(self) -> bool:
        return is_certified(self.gap, self.tol)

    @property
    def is_aborted(self) -> bool:
        """The time limit has expired, or the user pressed Ctrl-C."""
        return self._interrupt.is_set() or self.remaining_seconds == 0

    @property
    def should_stop(self) -> bool:
        return self.is_certified or self.gap <= _MIN_TOLERANCE or self.is_aborted

    def abort_if_time_below(self, seconds: float) -> bool:
        """Expire the time limit if less than `seconds` remains. Returns `is_aborted`."""
        if self.remaining_seconds < seconds:
            self._time_limit = 0.0
        return self.is_aborted

    @contextlib.contextmanager
    def reserve_time(self, seconds: float) -> Iterator[None]:
        """Reduce the time limit by `seconds` within the context. If it expires there, it stays expired."""
        self._time_limit -= seconds
        try:
            yield
        finally:
            self._time_limit = self._time_limit + seconds if self.remaining_seconds else 0.0

    def wait_for_compilation(self, compile_kernels: Callable[[], object]) -> bool:
        """Wait until `compile_kernels` has run once in this process. Returns False if the solve is aborted first.

        Compilation takes seconds, and runs in the background so that the time limit still holds.
        """
        self.wait_for_job(start_once_in_background(compile_kernels))
        return not self.is_aborted

    def wait_for_job(self, job: Future, overrun: float = 0.0) -> bool:
        """Wait for a background `job`, until an interrupt or `overrun` seconds after the time limit.

        Returns whether it has finished. Its exception is raised here.
        """
        while not (job.done() or self._interrupt.is_set() or self.seconds >= self._time_limit + overrun):
            wait([job], timeout=0.02)
        if is_done := job.done():
            job.result()
        return is_done

    def update_primal(self, x: Any) -> float:
        """Keep `x`, without copying it, if it is the best so far. Returns its energy."""
        energy = self.model.energy(x)
        self._keep_point(x, energy)
        return energy

    def update_primal_on_device(self, x: Any, energy: float, fetch_x: Callable[[], np.ndarray]) -> None:
        """`update_primal` for a device array whose float64 `energy` was computed there. `fetch_x` copies it."""
        self._keep_point(x, energy, fetch_x)

    def _keep_point(self, x: Any, energy: float, fetch_x: Callable[[], Any] | None = None) -> None:
        if self._x is None or energy < self.energy:
            self._x, self.energy, self._fetch_x = x, energy, fetch_x
            self.record_history()

    def update_dual_on_device(self, bound: float, fetch_certificate: Callable[[], Certificate]) -> None:
        """`update_dual` for a `bound` that the checker computed on a device. `fetch_certificate` copies its proof."""
        if bound > self.lower_bound:
            self._certificate, self.lower_bound, self._fetch_certificate = None, bound, fetch_certificate
            self.record_history()

    def update_dual(self, kind: str, arrays: Mapping[str, np.ndarray]) -> float:
        """Check dual variables and keep them, without copying, if they are the best. Returns their bound."""
        certificate = Certificate.for_model(self.model, kind, arrays)
        bound = verify(self.model, certificate)
        if bound > self.lower_bound:
            self.certificate, self.lower_bound = certificate, bound
            self.record_history()
        return bound

    def record_history(self, dual_value: float = -math.inf) -> None:
        """Add to the history. `dual_value` is a solver's unchecked value, which `result` caps."""
        if self._x is None:
            return
        previous_bound = self.history[-1].lower_bound if self.history else -math.inf
        self.history.append(
            Snapshot(self.seconds, self.energy, max(self.lower_bound, dual_value, previous_bound))
        )
        if self._callback is not None:
            self._callback(self)

    @contextlib.contextmanager
    def catch_interrupts(self) -> Iterator[None]:
        """The first Ctrl-C asks the solver to stop; a second aborts it, and keeps the best point and bound so far."""

        def request_stop(*_: object) -> None:
            if self._interrupt.is_set():
                raise KeyboardInterrupt
            self._interrupt.set()

        installs_handler = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )
        if installs_handler:
            signal.signal(signal.SIGINT, request_stop)
        try:
            yield
        except KeyboardInterrupt:
            self._interrupt.set()
            if self._x is None:
                raise
        finally:
            if installs_handler:
                signal.signal(signal.SIGINT, signal.default_int_handler)

    def result(self) -> Result:
        if self.gap < 0:
            raise SolverError(
                f"the bound {self.lower_bound!r} exceeds the energy {self.energy!r}; please report this bug"
            )
        if self.is_certified:
            status = Status.CERTIFIED
        elif self._interrupt.is_set():
            status = Status.INTERRUPTED
        else:
            status = Status.TIME_LIMIT if self.is_aborted else Status.GAP_REMAINS
        return Result(
            x=self.x,
            energy=self.energy,
            lower_bound=self.lower_bound,
            gap=self.gap,
            status=status,
            method=self.method,
            seconds=self.seconds,
            certificate=self.certificate,
            # Recorded dual values are estimates. Capped at the checked bound, each is a proven bound.
            history=tuple(
                snapshot._replace(lower_bound=min(snapshot.lower_bound, self.lower_bound))
                for snapshot in self.history
            ),
            details=self.details,
            _compute_gap_map=functools.partial(compute_gap_map, self.model, self.certificate, self.x),
        )
