"""Time jaxreg beside its peers, and write the results into the manual."""

import argparse
import contextlib
import fnmatch
import importlib.metadata
import json
import os
import platform
import re
import sys
import time
import traceback
from pathlib import Path

import psutil

from benchmarks import report
from benchmarks.cases import CASES, SIZES
from benchmarks.peers import external
from benchmarks.run import probe, run_case

ROOT = Path(__file__).resolve().parents[1]
_PAGES = {"full": "performance.md", "accelerator": "accelerators.md"}
_PACKAGES = "jaxreg jax optax numpy scipy scikit-learn statsmodels celer skglm himalaya".split()  # noqa: SIM905


def main(argv=None):
    args = parse(argv)
    saved = {"hardware": None, "versions": {}, "cases": {}}
    if args.results and args.results.exists():
        saved = json.loads(args.results.read_text())
    if not args.render:
        machine = hardware()
        if saved["hardware"] != machine:  # Times from two machines must not share a table.
            saved = {"hardware": machine, "versions": {}, "cases": {}}
        for name in args.cases:
            cases = saved["cases"] | {name: attempt(name, args.size)}
            saved["cases"] = {name: cases[name] for name in CASES if name in cases}
            saved["versions"] |= versions()
            if args.results:
                args.results.parent.mkdir(parents=True, exist_ok=True)
                args.results.write_text(json.dumps(saved, indent=1, ensure_ascii=False) + "\n")
    print(report.markdown(saved))
    if args.page:
        report.write_page(saved, args.page)
    return 0 if args.render or all(saved["cases"][name]["ok"] for name in args.cases) else 1


def parse(argv):
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, epilog="Cases: " + ", ".join(CASES)
    )
    parser.add_argument("cases", nargs="*", help="names or patterns, such as 'lasso-*'")
    parser.add_argument("--size", choices=SIZES, default="full")
    parser.add_argument("--results", type=Path, help="the JSON file to update")
    parser.add_argument("--page", type=Path, help="the Markdown page to update")
    parser.add_argument("--render", action="store_true", help="only show the saved results")
    args = parser.parse_args(argv)

    patterns = args.cases or SIZES[args.size].cases
    matches = {pattern: fnmatch.filter(CASES, pattern) for pattern in patterns}
    for pattern in (pattern for pattern, names in matches.items() if not names):
        parser.error(f"No case matches {pattern!r}. See --help for their names.")
    args.cases = [name for name in CASES if any(name in names for names in matches.values())]
    if args.results is None and args.size != "tiny":
        args.results = ROOT / "benchmarks" / "results" / f"{args.size}.json"
        args.page = args.page or ROOT / "docs" / _PAGES[args.size]
    if args.render and not (args.results and args.results.exists()):
        parser.error("There are no saved results to render. Run the benchmarks first.")
    return args


def attempt(name, size):
    start, case = time.perf_counter(), CASES[name]
    try:
        record = run_case(case, SIZES[size], tiny=size == "tiny")
    except Exception:
        traceback.print_exc()
        record = {"table": "failed", "title": case.title, "ok": False}
    if size == "accelerator":  # The targets compare a CPU with a CPU.
        record["target"] = None
    verdict = "done" if record["ok"] else "FAILED"
    print(f"{name}: {verdict} in {time.perf_counter() - start:.0f} s", file=sys.stderr)
    return record


def hardware():
    cpuinfo = Path("/proc/cpuinfo")
    # A virtual machine may give several generations of processor the same name.
    fields = r"cpu family\s*: (.*)\nmodel\s*: (.*)\nmodel name\s*: (.*)"
    found = re.search(fields, cpuinfo.read_text() if cpuinfo.exists() else "")
    named = found and found.expand(r"\3 (family \1, model \2)")
    return {
        "processor": named or platform.processor() or platform.machine(),
        "cores": os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9),
        "device": probe("device"),
    }


def versions():
    found = {"Python": platform.python_version()}
    for name in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    others = {"glmnet": external.glmnet.version, "adelie": external.adelie.version}
    others["XLA_FLAGS"] = os.environ.get("XLA_FLAGS")
    return found | {name: version for name, version in others.items() if version}


if __name__ == "__main__":
    sys.exit(main())
