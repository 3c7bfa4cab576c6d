"""Times Mantrix beside its peers, on real servers with their default settings. `make bench` runs it."""

import argparse
import fcntl
import os
import socket
import statistics
import struct
import sys
import tempfile
from pathlib import Path

from benchmarks.scenarios import SCENARIOS, Bench
from benchmarks.tools import EmptyDagster, Mantrix, Timing
from mantrix_assets_tests.servers import install, mongodb, mysql, postgres

_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def isolate() -> None:
    """Starts again in a network that has only loopback, since a peer calls home whatever it is told."""
    if os.environ.get("BENCH_ISOLATED"):
        with socket.socket() as handle:
            fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH14x", b"lo", _UP))
        return
    for server in (postgres, mysql, mongodb):
        install(*server.PACKAGE)
    as_user = ["--user", "--map-current-user", "--keep-caps"] if os.getuid() else []
    command = ["unshare", "--net", *as_user, sys.executable, "-m", "benchmarks", *sys.argv[1:]]
    os.execvpe("unshare", command, os.environ | {"BENCH_ISOLATED": "1"})


def report(results: dict[str, dict[str, list[Timing | str]]]) -> None:
    print("| Work | Mantrix, s | Peak, MB | Others, s | Fastest peer ÷ Mantrix |\n|---|--:|--:|---|--:|")
    for work, outcomes in results.items():
        faults = {name: fault for name, each in outcomes.items() for fault in each if isinstance(fault, str)}
        timings = {name: each for name, each in outcomes.items() if name not in faults}
        medians = {name: statistics.median(run.seconds for run in each) for name, each in timings.items()}
        ours, peak = medians.pop(Mantrix.name), max(run.megabytes for run in timings[Mantrix.name])
        others = [f"{name} {seconds:.1f}" for name, seconds in medians.items()]
        others += [f"{name}: {fault}" for name, fault in faults.items()]
        peers = [seconds for name, seconds in medians.items() if name != EmptyDagster.name]
        ratio = f"{min(peers) / ours:.2f}" if peers else ""
        print(f"| {work} | {ours:.1f} | {peak:.0f} | {', '.join(others)} | {ratio} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=f"any of {', '.join(SCENARIOS)}; default all")
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.scenarios) - SCENARIOS.keys():
        parser.error(f"unknown scenario {min(unknown)}; choose from {', '.join(SCENARIOS)}")
    isolate()
    with tempfile.TemporaryDirectory(prefix="mantrix-bench-") as folder:
        bench = Bench(Path(folder), options.rows, options.repeats, not options.no_peers)
        try:
            for name in options.scenarios or SCENARIOS:
                with bench.servers():
                    SCENARIOS[name](bench)
        finally:
            report(bench.results)


main()
