"""The README's chart, drawn from the figures of a run."""

from benchmarks.harness import ROOT

PATH = ROOT / "docs" / "speed.svg"
#: Each bar's caption, by the label of its row.
BARS = {
    "JSON Lines: speed over a json.loads loop": "Filter and sum JSON Lines",
    ".jsonl.gz: speed over gzip.open with json.loads": "Filter and sum gzipped JSON Lines",
    "CSV: speed over a DictReader loop": "Filter and sum CSV",
    "Parquet, 500,000 records: speed over iter_batches and to_pylist": "Filter and sum Parquet",
    "writing records: speed over json.dumps": "Write JSON Lines",
}
# It has a background of its own, as a page that shows it may be light or dark.
_PAPER, _INK, _OURS, _THEIRS = "white", "#24292f", "#2563c9", "#b4bcc6"
_STYLE = {"font.size": 11, "text.color": _INK, "svg.hashsalt": "datafun"}


def draw(rows, path=PATH):
    import matplotlib
    from matplotlib.figure import Figure

    captions = ["The loop you would write by hand", *BARS.values()]
    speeds = [1, *(rows[label].value for label in BARS)]
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(7.2, 2.5), layout="constrained", facecolor=_PAPER)
        axes = figure.subplots()
        bars = axes.barh(captions, speeds, height=0.68, color=[_THEIRS] + [_OURS] * len(BARS))
        axes.bar_label(bars, fmt="{:.1f}\N{MULTIPLICATION SIGN}", padding=4)
        axes.set(xticks=[], xlim=(0, max(speeds) * 1.12), frame_on=False)
        axes.tick_params(length=0, labelcolor=_INK, pad=8)
        axes.invert_yaxis()
        figure.suptitle("Speed with plain lambdas, on one core", x=0.01, ha="left", weight="bold")
        figure.savefig(path, metadata={"Date": None, "Creator": None})
