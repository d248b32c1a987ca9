"""A progress bar that a thread keeps up to date, so that elements pay nothing for it."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from threading import Event, Thread
from time import monotonic
from typing import Any

from datafun.engine.demand import Demand
from datafun.engine.passes import Pass
from datafun.engine.planner.decoding import wanted_of_reducer
from datafun.engine.runs import ELEMENTS_ONLY, running
from datafun.engine.steps import Plan

#: The seconds before a bar appears unasked, and between its updates.
_DELAY = 1.0
_INTERVAL = 0.2
_WITH_FRACTION = "{desc}: {percentage:3.0f}%|{bar}| [{elapsed}<{remaining}{postfix}]"
_WITHOUT = "{desc}: [{elapsed}{postfix}]"


#: True on the threads of a flow, whose own display takes the place of their bars.
is_shown_elsewhere: ContextVar[bool] = ContextVar("shown", default=False)


def is_watched() -> bool:
    """Whether output goes to a terminal or a notebook."""
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


@contextmanager
def ticking(progress: bool | None, show: Callable[[Event], None]) -> Iterator[None]:
    """Run `show` on a thread, if and when `progress` asks for it. Its event says to stop."""
    is_shown = progress
    if progress is None:
        is_shown = is_watched() and not is_shown_elsewhere.get()
    if not is_shown:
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


def _tqdm(**options: Any) -> Any:
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[type-arg]
        monitor_interval = 0  # tqdm's own thread would outlive the run

    return Bar(**options)


@contextmanager
def lines(progress: bool | None, texts: Sequence[Callable[[], str]]) -> Iterator[None]:
    """Show several lines of text, and keep them up to date until the block ends."""

    def in_notebook(stop: Event) -> None:
        from IPython.display import Pretty, display

        shown = display(Pretty(""), display_id=True)
        for _ in _ticks(stop):
            shown.update(Pretty("\n".join(text() for text in texts)))

    def in_terminal(stop: Event) -> None:
        bars = [_tqdm(bar_format="{desc}", position=row) for row in range(len(texts))]
        for _ in _ticks(stop):
            for shown, text in zip(bars, texts, strict=True):
                shown.set_description_str(text())
        for shown in bars:
            shown.close()

    with ticking(progress, in_notebook if "ipykernel" in sys.modules else in_terminal):
        yield


def _ticks(stop: Event) -> Iterator[None]:
    """Yield at intervals, and once more when told to stop."""
    yield
    while not stop.wait(_INTERVAL):
        yield
    yield


@contextmanager
def bar(
    title: str,
    progress: bool | None,
    count: Callable[[], int],
    fraction: Callable[[], float | None],
    ends_complete: bool = True,
) -> Iterator[None]:
    """Show a bar until the block ends. With `ends_complete`, it is then full."""
    began = monotonic()
    is_complete = False

    def show(stop: Event) -> None:
        with _tqdm(desc=title, total=1, bar_format=_WITHOUT, smoothing=0) as shown:
            shown.start_t -= monotonic() - began
            for _ in _ticks(stop):
                part = fraction()
                if part is not None:
                    shown.bar_format = _WITH_FRACTION
                    shown.n = 1 if is_complete else min(part, 1)
                rate = count() / max(monotonic() - began, 1e-9)
                shown.set_postfix_str(f"{count():,} elements, {rate:,.0f}/s")

    with ticking(progress, show):
        yield
        is_complete = ends_complete


@contextmanager
def watched_pass(
    plan: Plan,
    title: str,
    progress: bool | None,
    count: Callable[[], int],
    asked: Demand = ELEMENTS_ONLY,
) -> Iterator[Pass]:
    """Start a whole run under a bar. If its pass `is_reduced`, that gives partial results."""
    total = plan.length()
    demand = replace(asked, wanted=wanted_of_reducer(asked.reducer))
    with running(plan, demand) as current:
        fraction = (lambda: count() / total) if total else current.fraction
        with bar(title, progress, count, fraction):
            yield current
