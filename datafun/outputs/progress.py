"""A progress bar that a thread keeps up to date, so that elements pay nothing for it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread
from time import monotonic

from datafun.engine.passes import Pass, run_scope
from datafun.engine.plan import Plan

_DELAY, _INTERVAL = 1.0, 0.2
_WITH_FRACTION = "{desc}: {percentage:3.0f}%|{bar}| [{elapsed}<{remaining}{postfix}]"
_WITHOUT = "{desc}: [{elapsed}{postfix}]"


def is_watched() -> bool:
    """Whether output goes to a terminal or a notebook."""
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


@contextmanager
def ticking(progress: bool | None, show: Callable[[Event], None]) -> Iterator[None]:
    """Run `show` on a thread, if and when `progress` asks for it. Its event says to stop."""
    if not (is_watched() if progress is None else progress):
        yield
        return
    stop = Event()

    def wait_then_show() -> None:
        if progress or not stop.wait(_DELAY):
            show(stop)

    thread = Thread(target=wait_then_show, name="datafun-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def bar(
    title: str,
    progress: bool | None,
    count: Callable[[], int],
    fraction: Callable[[], float | None],
) -> Iterator[None]:
    began, complete = monotonic(), False

    def show(stop: Event) -> None:
        from tqdm import tqdm

        class Bar(tqdm):  # type: ignore[type-arg]
            monitor_interval = 0  # tqdm's own thread would outlive the run

        with Bar(desc=title, total=1, bar_format=_WITHOUT, smoothing=0) as shown:
            shown.start_t -= monotonic() - began
            while True:
                stopped = stop.is_set()
                part, rate = fraction(), count() / max(monotonic() - began, 1e-9)
                if part is not None:
                    shown.bar_format, shown.n = _WITH_FRACTION, 1 if complete else min(part, 1)
                shown.set_postfix_str(f"{count():,} elements, {rate:,.0f}/s")
                if stopped:
                    return
                stop.wait(_INTERVAL)

    with ticking(progress, show):
        yield
        complete = True


@contextmanager
def watched_pass(
    plan: Plan, title: str, progress: bool | None, count: Callable[[], int]
) -> Iterator[Pass]:
    total = plan.length()
    with run_scope(plan) as scope, Pass(plan, scope) as current:
        fraction = (lambda: count() / total) if total else current.fraction
        with bar(title, progress, count, fraction):
            yield current


def sum_partials(plan: Plan, title: str, progress: bool | None) -> tuple[int, int]:
    """The sum of the numbers of elements that workers report, and how many reports there are."""
    total = reports = 0
    with watched_pass(plan, title, progress, lambda: total) as current:
        for count in current.elements():
            total, reports = total + count, reports + 1
    return total, reports
