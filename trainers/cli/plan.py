"""`agentgym plan`."""

from contextlib import closing
from typing import Any

from agentgym.errors import InputError, require
from trainers.algorithms import ALGORITHMS
from trainers.cli.arguments import take_env_args, wants_help
from trainers.cli.train import early_settings, resolve_flags, run_parser
from trainers.common.console import Display

_USAGE = """agentgym plan ALGORITHM --config FILE_OR_PRESET --model NAME_OR_DIR --cards N --card-gb G

It takes the settings of `agentgym train`, and reads nothing of the model but its config.json.
Besides the flags below:

--cards N: how many GPUs the run has. By default 1.

--card-gb G: the memory of each. By default this machine's GPU's, or else 80. With --hardware.device cpu,
the machine's memory.

--out FILE.json: also write the plan there. An earlier plan is replaced.

--overwrite: replace the file even if it is not a plan."""


def main(argv: list[str]) -> None:
    env_args, argv = take_env_args(argv)
    parser = run_parser("plan", [], ["--overwrite"])
    parser.add_argument("--cards", type=int, default=1)
    parser.add_argument("--card-gb", type=float)
    named = bool(argv) and not argv[0].startswith("-")
    early, flags = parser.parse_known_args(argv[named:])
    if not (named or wants_help(flags)):
        raise InputError(f"Usage: {_USAGE.splitlines()[0]}. The algorithms are {', '.join(ALGORITHMS)}.")

    for module in ("torch", "transformers"):
        require(module, "train")
    from trainers.planning.planner import plan, with_any_env

    chosen = with_any_env(early.config, early_settings(early, env_args))
    if wants_help(flags):
        chosen = {"model": "NAME_OR_DIR", **chosen}
    config = resolve_flags(argv[0] if named else "grow", early.config, chosen, flags, _USAGE)
    result = plan(config, cards=early.cards, card_gb=early.card_gb, out=early.out, overwrite=early.overwrite)
    with closing(Display()) as display:
        for line in _lines(result):
            display.say(line)
        if early.out:
            display.say(f"Written to {early.out}")


def _lines(result: dict[str, Any]) -> list[str]:
    from trainers.planning.planner import flags, shortage

    on_cards = result["device"] == "cuda"
    rows = [(name, phase["peak_gb"], phase["parts_gb"]) for name, phase in result["phases"].items()]
    rows += [("on the host", result["host_gb"], result["host_parts_gb"])] * on_cards
    width, digits = max(len(name) for name, _, _ in rows), 1 if result["peak_gb"] >= 10 else 2
    where = f"the busiest of {result['cards']} cards" if result["cards"] > 1 else "the card"
    lines = [
        f"Peak GB {f'on {where}' if on_cards else 'of memory'}, at the longest lengths that are allowed:"
    ]
    for name, peak, parts in rows:
        listed = (f"{part} {size:.{digits}f}" for part, size in parts.items() if round(size, digits))
        lines.append(f"  {name:{width}} {peak:6.{digits}f}  {', '.join(listed)}")
    if result["fits"]:
        return [*lines, f"It fits: {result['peak_gb']:.{digits}f} of {result['card_gb']:.{digits}f} GB."]
    lines.append(f"It does not fit: {shortage(result)}")
    if not result["advice"]:
        return [
            *lines,
            "No change of settings that was tried would fit. Use a smaller model, or more memory.",
        ]
    options = (f"  {flags(each['changes'])}: {each['peak_gb']:.{digits}f} GB" for each in result["advice"])
    return [*lines, "It would fit with any one of these:", *options]
