"""Fuzz the parsers of metadata, indexes, frames and strings, and the kernels, with atheris.

    python3 ci/env.py test sh -c '$UV pip install -q atheris && python ci/fuzz.py --minutes 30'

It stops at the first crash, hang, or error that is not one of xr_backend's, and saves the input.
Name that file to run it again: python ci/fuzz.py FILE. The targets are in tests/catalog/fuzzing.py.
Those of the kernels and of Blosc's block table also compare values with the NumPy path's. Through
`ci/sanitize.py --fuzz` they run alone, under AddressSanitizer and guided by the C code's branches.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

with atheris.instrument_imports(include=["xr_backend"]):
    from tests.catalog import fuzzing
    from xr_backend.kernels import native
    from xr_backend.runtime.options import Options


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("inputs", nargs="*", help="saved inputs to run, instead of searching")
    parser.add_argument("--only", choices=["kernels"], help="leave out the other targets")
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--memory", type=int, default=1024, help="the cap, in MB")
    parser.add_argument(
        "--folder",
        type=Path,
        default=Path(tempfile.gettempdir(), "xr_backend-fuzz"),
        help="where inputs and findings are kept between runs",
    )
    args = parser.parse_args()

    corpus = args.folder / (args.only or "corpus")
    corpus.mkdir(parents=True, exist_ok=True)
    if not native.in_use(Options()):
        sys.exit(f"The kernels would not be fuzzed: {native.describe(Options())}.")
    if args.only:
        fuzzing.TARGETS[:] = [fuzzing.kernels.chunk, fuzzing.kernels.block_table]
    for number, seed in enumerate(fuzzing.kernel_seeds() if args.only else fuzzing.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    flags = {
        "max_total_time": max(1, round(60 * args.minutes)),
        "rss_limit_mb": args.memory,
        "timeout": 30,
        "max_len": 4096,
        "artifact_prefix": f"{args.folder}/",
        "print_final_stats": 1,
    }
    words = [f"-{name}={value}" for name, value in flags.items()]
    atheris.Setup([sys.argv[0], *words, *(args.inputs or [str(corpus)])], fuzzing.run)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
