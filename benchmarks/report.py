"""Turn saved results into Markdown tables and a chart."""

import re

START, END = "<!-- results: start -->", "<!-- results: end -->"


def write_page(saved, page):
    """Replace what lies between the page's markers, and draw the chart beside the page."""
    text = page.read_text()
    between = re.search(f"{START}(.*){END}", text, re.DOTALL)
    if between is None:
        raise ValueError(f"{page.name} must hold the markers {START} and {END}.")
    chart = page.with_suffix(".svg")
    image = f"![Speed over the fastest peer]({chart.name})\n\n" if draw(saved, chart) else ""
    body = f"\n\n{image}{markdown(saved)}\n\n"
    page.write_text(text[: between.start(1)] + body + text[between.end(1) :])


def markdown(saved):
    cases = saved["cases"]
    sections = {
        "Beside the fastest peer": map(_race, _of(cases, "headline")),
        "Other seeds, shapes and real data": map(_race, _of(cases, "other")),
        "First calls, NumPy input and float32": (
            _ways(case) for case in cases.values() if "numpy" in case.get("jaxreg", {})
        ),
        "A tall path beside its Gram matrix": (
            _gram(case) for case in cases.values() if "gram_seconds" in case
        ),
        "Time and memory as the job grows": _growth(cases),
        "Gradients": map(_gradient, _of(cases, "gradient")),
        "Rows streamed through a summary": map(_stream, _of(cases, "stream")),
        "Every peer": map(_peers, _of(cases, "headline", "other")),
        "Cases that raised an error": ({"Work": case["title"]} for case in _of(cases, "failed")),
    }
    tables = {title: _table(list(rows)) for title, rows in sections.items()}
    parts = [f"### {title}\n\n{table}" for title, table in tables.items() if table]
    return "\n\n".join([_setting(saved), *parts])


def fastest_peer(case):
    """The quickest ranked route whose answer was right, if any was."""
    right = [peer for peer in case["peers"] if peer["outcome"] == "ok" and peer["ranked"]]
    return min(right, key=lambda peer: peer["seconds"], default=None)


def speedup(case):
    ours, peer = case["jaxreg"]["jit"], fastest_peer(case)
    return peer["seconds"] / ours["seconds"] if peer and ours["outcome"] == "ok" else None


def draw(saved, path):
    """Draw every ratio on a logarithmic axis, and say whether there were any."""
    from matplotlib import rc_context, ticker
    from matplotlib.figure import Figure

    cases = [case for case in _of(saved["cases"], "headline", "other") if speedup(case)]
    if not cases:
        return False
    ratios, places = [speedup(case) for case in cases], range(len(cases))
    figure = Figure(figsize=(9, 1 + 0.28 * len(cases)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a7ab0" if ratio >= 1 else "#d1603d" for ratio in ratios]
    bars = axes.barh(places, [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(bars, [_ratio(ratio) for ratio in ratios], padding=3, fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(min(*ratios, 1) / 2, max(*ratios, 1) * 2))
    axes.set(xlabel="Times faster than the fastest peer", ylim=(len(cases) - 0.4, -0.6))
    axes.set_yticks(places, [_work(case) for case in cases], fontsize=9)
    axes.xaxis.set(major_formatter="{x:g}×", minor_formatter=ticker.NullFormatter())
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.hashsalt": "", "svg.fonttype": "none"}):  # A small, repeatable file.
        figure.savefig(path, metadata={"Date": None})
    return True


def _of(cases, *tables):
    return [case for case in cases.values() if case["table"] in tables]


def _setting(saved):
    versions = ", ".join(f"{name} {version}" for name, version in saved["versions"].items())
    machine = "{processor}, {cores} cores, {memory_gb} GB; JAX's device: {device}"
    return f"Hardware: {machine.format(**saved['hardware'])}. Versions: {versions}."


def _race(case):
    peer, ratio, target = fastest_peer(case), speedup(case), case["target"]
    row = {
        "Work": _work(case),
        "jaxreg": _outcome(case["jaxreg"]["jit"]),
        "Error": f"{case['jaxreg']['jit']['error']:.0e}",
        "Fastest peer": f"{peer['library']} ({peer['route']})" if peer else "none finished",
        "Its time": _time(peer["seconds"]) if peer else "",
        "Ratio": "" if ratio is None else f"**{_ratio(ratio)}**" + " (a loss)" * (ratio < 1),
    }
    if target:
        row["Target"] = f"{target:g}×" + ", missed" * (ratio is not None and ratio < target)
    return row


def _ways(case):
    ways = case["jaxreg"]
    return {
        "Work": _work(case),
        "First call": _time(ways["numpy"]["first_seconds"]),
        "Under `jit`": _outcome(ways["jit"]),
        "From NumPy, no `jit`": _outcome(ways["numpy"]),
        "float32": _outcome(ways["float32"]),
        "Its error": f"{ways['float32']['error']:.0e}",
    }


def _gram(case):
    path, gram = case["jaxreg"]["jit"], case["gram_seconds"]
    return {
        "Work": _work(case),
        "Path": _outcome(path),
        "jaxreg's centred Gram matrix": _time(gram),
        "Path over that (target 1.3×)": _ratio(path["seconds"] / gram),
        "`X.T @ X` in NumPy": _time(case["blas_gram_seconds"]),
    }


def _growth(cases):
    for name in dict.fromkeys(case["base"] for case in _of(cases, "growth")):
        base = [cases[name]] if "jaxreg" in cases.get(name, {}) else []
        for case in base + [case for case in _of(cases, "growth") if case["base"] == name]:
            ours, (n, p) = case["jaxreg"]["jit"], case["shape"]
            yield {
                "Work": _work(case),
                "Penalties": f"{case['penalties']:,}",
                "Time": _outcome(ours),
                "X": _bytes(8 * n * p),
                "Results": _bytes(ours["result_bytes"]),
                "Allocated beyond those": _bytes(ours["bytes"] - ours["result_bytes"]),
                "Rise in resident memory": _bytes(ours["resident_growth"]),
            }


def _gradient(case):
    def cost(key):
        return f"{case[key] / case['fit_seconds']:.2f} fits" if case["ok"] else "inaccurate"

    brief = case.get("bytes_at_100_steps")
    return {
        "Work": _work(case),
        "Fit": _time(case["fit_seconds"]),
        "With the gradient in the penalty": cost("penalty_seconds"),
        "And in all of X": cost("both_seconds"),
        "Error": f"{case['error']:.0e}",
        "Memory at 100 / 10,000 steps": (
            "no steps" if brief is None else f"{_bytes(brief)} / {_bytes(case['bytes'])}"
        ),
    }


def _stream(case):
    return {
        "Work": _work(case) + " (inaccurate)" * (not case["ok"]),
        "Time in float32": _time(case["seconds"]),
        "Peak memory of the process": _bytes(case["resident_bytes"]),
        "Distance from the float64 answer": f"{case['error']:.0e}",
    }


def _peers(case):
    cells = {}
    for peer in case["peers"]:
        name = peer["route"] + " †" * (not peer["ranked"])
        cell = "missing" if peer["outcome"] == "missing" else f"{name}: {_outcome(peer)}"
        cells.setdefault(peer["library"], {})[cell] = None
    return {"Work": _work(case)} | {library: "<br>".join(own) for library, own in cells.items()}


def _outcome(result):
    match result["outcome"]:
        case "ok":
            return _time(result["seconds"]) + " (status not OK)" * (not result.get("status_ok", 1))
        case "inaccurate":
            return f"inaccurate ({result['error']:.0e} in {_time(result['seconds'])})"
        case "timed out":
            return f"stopped at {_time(result['limit'])}"
    return result["outcome"]


def _table(rows):
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns), *([row.get(c, "") for c in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""


def _work(case):
    *batch, n, p = case["shape"]
    return f"{case['title']}, {''.join(f'{count:,} of ' for count in batch)}{n:,} × {p:,}"


def _figure(value):
    return f"{value:,.0f}" if value >= 9.95 else f"{value:.1f}" if value >= 1.5 else f"{value:.2f}"


def _time(seconds):
    return f"{_figure(seconds)} s" if seconds >= 1 else f"{_figure(1e3 * seconds)} ms"


def _ratio(ratio):
    return f"{_figure(ratio)}×"


def _bytes(count):
    return f"{_figure(count / 1e6)} MB"
