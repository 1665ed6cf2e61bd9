"""Run the benchmarks, or those named. With --write, put their tables into docs/benchmarks.md."""

import argparse
import re

import chat
import endurance
import features
import guards
import pages
import race
import scale
import sleepers
from rig import CACHE, HERE, Rig

PAGE = HERE.parent / "docs" / "benchmarks.md"
BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        *(race.steps_20, race.quick_start, race.steps_200, race.at_once, race.steps_1000, race.large_results),
        *(
            race.faults,
            features.tool_kinds,
            features.model_apis,
            features.mcp_calls,
            features.profile,
            features.latencies,
            features.commands,
        ),
        *(guards.sandbox, guards.snapshots, pages.report, pages.ui),
        *(scale.streaming, scale.actions, scale.large_files, scale.batch),
        *(chat.chat, endurance.marathon, endurance.crowd, sleepers.sleepers),
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--write", action="store_true")
    options, curves = parser.parse_args(), {}
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"no benchmark {', '.join(unknown)}; there are {', '.join(BENCHMARKS)}")
    CACHE.mkdir(parents=True, exist_ok=True)
    for name in options.names or BENCHMARKS:
        with Rig() as rig:
            rig.curves, rig.images = curves, PAGE.parent / "images" if options.write else CACHE
            figures = BENCHMARKS[name](rig)
        print(f"## {name}\n\n{figures}\n", flush=True)
        if options.write:
            PAGE.write_text(re.sub(rf"(<!-- {name} -->\n\n)(\|.*\n)*", rf"\g<1>{figures}\n", PAGE.read_text()))
