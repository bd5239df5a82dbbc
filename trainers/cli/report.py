"""`agentgym report`."""

import argparse
from contextlib import closing
from pathlib import Path

from trainers.common.console import Display
from trainers.common.out_files import check_writable
from trainers.report.building import FAILURES, GROUPS, MEGABYTES, write_report


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "agentgym report",
        description="One HTML page with learning curves, each token's credit, and failures.",
    )
    add = parser.add_argument
    add("folders", nargs="+", metavar="PATH", help="a run, an evaluation, a folder of either, or an audit")
    add("--out", required=True, metavar="FILE.html", help="the file to write")
    add("--overwrite", action="store_true", help="replace that file if it exists")
    add("--title", default="", help="the page's title (default: the folder's name)")
    add("--groups", type=int, default=GROUPS, metavar="N", help="groups to browse (default: %(default)s)")
    add(
        "--failures",
        type=int,
        default=FAILURES,
        metavar="N",
        help="failures to browse (default: %(default)s)",
    )
    add("--megabytes", type=float, default=MEGABYTES, metavar="N", help="size limit (default: %(default)s)")
    add("--updates", type=int, nargs="+", default=(), metavar="N", help="browse these updates alone")
    add("--task", default="", metavar="TEXT", help="browse the tasks whose ids contain this")
    add(
        "--model",
        default="auto",
        metavar="auto|nearest|none|NAME_OR_DIR",
        help="the model for OPPO's and StepOPSD's credit. nearest is the run's starting or final model, "
        "and auto is that unless it is too large for a CPU",
    )
    options = vars(parser.parse_intermixed_args(argv))
    out, folders = Path(options.pop("out")).expanduser(), options.pop("folders")
    check_writable(out, options.pop("overwrite"))
    with closing(Display()) as display:
        for note in write_report(*folders, out=out, on_progress=display.episodes, **options):
            display.say(note)
        display.say(f"Written to {out} ({out.stat().st_size / 1e6:.1f} MB)")
