"""Evaluation files with chosen outcomes."""

import json


def scored(path, counts, reward=None, row=None, **recorded):
    """`counts` has each category's wins and episodes. With `reward`, a win pays it and a loss pays -1."""
    episodes = [
        {"task_id": f"{category}-{at}", "category": category, "success": at < wins, **(row or {})}
        | ({} if reward is None else {"return": reward if at < wins else -1.0})
        for category, (wins, total) in counts.items()
        for at in range(total)
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"format": 1, "env": "E", **recorded, "episodes": episodes}))
    return path


def suite(folder, parts):
    """`parts` has each file's `counts`."""
    for part, counts in parts.items():
        scored(folder / f"{part}.json", counts, suite={"part": part}, data_hash=part)
    return folder
