"""Handing ready instances to the master: in the order written, and within --throttle."""

from __future__ import annotations

import heapq
from collections.abc import Iterable
from typing import TYPE_CHECKING

from sos_exec.core.resources import Resources
from sos_exec.runs.study.fitting import reserved_for, reserved_in_job
from sos_exec.runs.study.routes import Routes
from sos_exec.runs.study.sources import StepSource

if TYPE_CHECKING:
    from sos_exec.runs.driver import Driver
    from sos_exec.runs.study.work import StudyWork


class Feeder:
    def __init__(self, work: StudyWork, routes: Routes, driver: Driver) -> None:
        self._adjusted: dict[Resources, Resources] = {}
        self._work = work
        self._routes = routes
        self._driver = driver
        self._instances = work.plan.instances
        self._by_request: dict[tuple[int, str], StepSource] = {}
        self._by_need: dict[object, StepSource] = {}
        self._held: list[int] = []  # a heap
        self._in_pool: set[int] = set()  # running there, or waiting for slots
        # The master takes work of one kind at a time, so the written order is ours to keep.
        is_serial = [host.slots for host in driver.launch.choice.hosts if host.slots != 0] == [1]
        self._limit = 1 if is_serial else driver.options.throttle or len(self._instances)
        self._room = 0

    def open_pool(self, adjusted: dict[Resources, Resources]) -> None:
        """Until now only jobs went out. `adjusted` has what to ask for in place of some needs."""
        self._adjusted, self._room = adjusted, self._limit
        self.add()

    @property
    def sources(self) -> Iterable[StepSource]:
        return self._by_need.values()

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    def waiting_steps(self) -> dict[str, str]:
        """Why each step that has been ready is kept waiting, if it is."""
        reasons = {source: self._driver.master.waiting_reason(source) for source in self.sources}
        held_back = f"the run is limited to {self._limit} at a time" if self._held else ""
        return {step: reasons[source] or held_back for (_, step), source in self._by_request.items()}

    def add(self, numbers: Iterable[int] = ()) -> None:
        """Call it also after `release`, to fill the room."""
        if self._driver.stop_reason:
            return
        counts: dict[StepSource, int] = {}
        for number in numbers:
            instance = self._instances[number]
            if self._routes.destination(instance.step, instance.request):  # jobs are limited as they are sent
                self._hand(number, self._source(number), counts)
            else:
                heapq.heappush(self._held, number)
        while self._held and len(self._in_pool) < self._room:
            number = heapq.heappop(self._held)
            self._in_pool.add(number)
            self._hand(number, self._source(number), counts)
        for source, count in counts.items():
            self._driver.master.add(source, count)

    def release(self, number: int) -> None:
        """The master is done with this instance."""
        self._in_pool.discard(number)

    def _hand(self, number: int, source: StepSource, counts: dict[StepSource, int]) -> None:
        source.numbers.append(number)
        counts[source] = counts.get(source, 0) + 1

    def _source(self, number: int) -> StepSource:
        instance = self._instances[number]
        step, request = instance.step, instance.request
        key = id(request), step.name
        if key not in self._by_request:
            is_job = self._routes.destination(step, request) is not None
            need = reserved_for(request)
            need = reserved_in_job(self._work.plan, request) if is_job else self._adjusted.get(need, need)
            # A job's walltime is its scheduler's to enforce.
            policy = request.policy if is_job else request.policy._replace(timeout=request.time_limit)
            walltime = None if is_job else request.walltime
            send_ahead = not (walltime or request.launches or self._driver.options.fail_fast)
            alike = need, policy, walltime, send_ahead, is_job
            if alike not in self._by_need:
                source = self._by_need[alike] = StepSource(
                    self._work, self._routes, need, policy, send_ahead=send_ahead
                )
                source.walltime = walltime
            self._by_request[key] = self._by_need[alike]
        return self._by_request[key]
