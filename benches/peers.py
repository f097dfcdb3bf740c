"""Times h5shim beside the bare program, the physical limits and its peers, and prints Markdown."""

import argparse
import tempfile
from pathlib import Path

import overhead
import streaming

parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
parser.add_argument("--part", choices=["overhead", "streaming"], help="only this half")
parser.add_argument("--only", default="", metavar="TEXT", help="only workloads or frame sizes with this in their name")
parser.add_argument("--hdf5", choices=["1.10", "2"], help="only this HDF5")
parser.add_argument("--rounds", type=int, default=7, help="how often each variant runs (at least 2)")
parser.add_argument("--scale", type=int, default=1, help="multiplies the calls of the workloads that make many")
parser.add_argument("--peer", type=Path, action="append", default=[], metavar="LIBRARY", help="also preload this")
parser.add_argument("--chart", type=Path, metavar="PNG", help="draw the streaming results of the last HDF5")
parser.add_argument("--folder", default="/dev/shm", help="where the files go; it needs 3 GiB (default: %(default)s)")
options = parser.parse_args()

for version in [options.hdf5] if options.hdf5 else ["1.10", "2"]:
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        if options.part != "streaming":
            peers = [peer.resolve(strict=True) for peer in options.peer]
            overhead.compare(version, Path(name), options.rounds, options.scale, options.only, peers)
        if options.part != "overhead":
            results = streaming.compare(version, Path(name), options.rounds, options.only)
            if options.chart:
                streaming.chart(results, options.chart)
