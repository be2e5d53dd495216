"""The table and the figure."""

import platform
import re
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

import psutil

from benchmarks.timing import ACCURATE

DOCS = Path(__file__).resolve().parents[1] / "docs"
PACKAGES = "cvxpy clarabel numpy scipy numba scikit-learn scikit-learn-intelex"
PACKAGES += " statsmodels rehline glum skglm celer"


def target_of(workload, peer):
    """The group that a peer is in, and the ratio to reach beside that group's fastest."""
    group = next((name for name in workload.targets if peer.startswith(name)), "fastest")
    return group, workload.targets[group]


def _time(seconds):
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


@dataclass
class Row:
    workload: object
    ours: dict
    peers: dict

    def ratios(self):
        """For each target: its fastest peer, that peer's time over each of ours, and the target."""
        groups = {}
        for name in sorted(self.peers, key=lambda name: self.peers[name].seconds):
            groups.setdefault(target_of(self.workload, name), name)
        return [
            (name, [self.peers[name].seconds / t.seconds for t in self.ours.values()], target)
            for (_, target), name in groups.items()
        ]

    def cells(self):
        peers = [
            f"{name} {'over ' * t.capped}{_time(t.seconds)}"
            + f" (error {t.error:.0e})" * (abs(t.error) > ACCURATE)
            for name, t in self.peers.items()
        ]
        verdicts = [
            f"{' / '.join(f'{r:.2f}' if r < 10 else f'{r:.0f}' for r in ratios)}× {name}, "
            f"target {target:g}: {'met' if min(ratios) >= target else '**missed**'}"
            for name, ratios, target in self.ratios()
        ]
        n, d = self.workload.shape
        times = " / ".join(_time(timing.seconds) for timing in self.ours.values())
        return f"{self.workload.title}, {n:,} × {d:,}", times, "; ".join(peers), "; ".join(verdicts)


def machine():
    """The hardware and the versions, in a sentence."""
    cpu = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpu.read_text()) if cpu.exists() else None
    versions = {d.name.lower(): d.version for d in distributions()}
    listed = ", ".join(f"{name} {versions[name]}" for name in PACKAGES.split() if name in versions)
    chip, memory = model[1] if model else platform.machine(), psutil.virtual_memory().total / 2**30
    hardware = f"{psutil.cpu_count()} cores of {chip} with {memory:.0f} GiB"
    return f"Measured on {hardware}, Python {platform.python_version()}, {listed}."


def replace_block(page, name, text):
    """Put text between a page's `<!-- name -->` and `<!-- /name -->`."""
    file, pattern = DOCS / page, rf"(?s)(<!-- {name} -->\n).*?(<!-- /{name} -->)"
    old = file.read_text(encoding="utf-8")
    file.write_text(re.sub(pattern, lambda m: f"{m[1]}{text}\n{m[2]}", old), encoding="utf-8")


def table(header, rows):
    """Markdown."""
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


def write(rows):
    """Put rows into the table in place of those of the same workloads, and draw the whole table."""
    page = (DOCS / "speed.md").read_text(encoding="utf-8")
    lines = page.split("<!-- speed -->")[1].split("<!-- /speed -->")[0].splitlines()
    old = [line[2:-2].split(" | ") for line in lines if line.startswith("| ")][2:]
    cells = list({row[0]: row for row in [*old, *(row.cells() for row in rows)]}.values())
    header = ["Workload", "Ours: solve / estimator", "Peers", "Speed beside the fastest peer"]
    replace_block("speed.md", "speed", f"{table(header, cells)}\n\n{machine()}")
    _figure(cells)


def _figure(cells):
    from matplotlib.figure import Figure

    bars = [
        (
            f"{row[0].rsplit(', ', 1)[0]} vs {peer}",
            min(map(float, ratios.split("/"))),
            float(target),
        )
        for row in cells
        for ratios, peer, target in re.findall(r"([\d./ ]+)× (.+?), target ([\d.]+)", row[3])
    ]
    labels, ratios, targets = zip(*bars[::-1], strict=True)
    figure = Figure(figsize=(8, 0.24 * len(bars) + 1.2), layout="constrained")
    ax = figure.subplots()
    for met, colour, label in (
        (True, "#0072B2", "target met"),
        (False, "#D55E00", "target missed"),
    ):
        some = [i for i in range(len(bars)) if (ratios[i] >= targets[i]) == met]
        ax.barh(some, [ratios[i] - 1 for i in some], left=1, color=colour, label=label)
    ax.plot(targets, range(len(bars)), "k|", label="target")
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set_yticks(range(len(bars)), labels, fontsize=8)
    ax.set(
        xscale="log",
        xlabel="the peer's time over ours, through our slower interface",
        ylim=(-1, len(bars)),
    )
    ax.xaxis.set_major_formatter(lambda value, _: f"{value:g}×")
    ax.legend(loc="lower right")
    figure.savefig(DOCS / "speed.png", dpi=110)
