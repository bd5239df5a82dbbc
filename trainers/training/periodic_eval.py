"""Evaluation before the first update, every eval.every updates, and after the last."""

from functools import partial

from trainers.common.console import success_text
from trainers.common.signals import Poll
from trainers.evaluation.evaluating import score
from trainers.training.setup import TrainingRun


def evaluate_if_due(run: TrainingRun, poll: Poll) -> None:
    """Score the present weights and store the result, unless the run folder already has it."""
    config, update, collector = run.config, run.totals.updates, run.collectors.evaluation
    due = update in (0, config.updates) or (config.eval.every and update % config.eval.every == 0)
    untrained = update == 0 and config.model == "scratch"
    if untrained or not (collector and due) or run.ranks.by_leader(run.folder.evaluation(update).exists):
        return
    on_round = run.progress_bar("evaluating", poll)
    run.overlap.wait(on_round)  # it uses the same sampler
    play = partial(run.rollouts.collect, version=update, on_round=on_round, evaluating=True)
    with run.phase("evaluation"):
        result = score(run.collectors.eval_config, collector.env, play)
        if run.offloader.enabled and not config.rollout.overlap:
            run.rollouts.rest()  # a model that writes hints may be the next to need the card
    result["completions"] = run.totals.completions
    if config.save.keep_best:  # first, as an evaluation that is stored is not made again
        run.checkpointer.save()
    run.ranks.by_leader(lambda: run.folder.write_evaluation(update, result))
    by_category = {name: scores["success_rate"] for name, scores in result["by_category"].items()}
    run.folder.plot("eval", update, {"success_rate": result["success_rate"], **by_category})
    run.folder.plot("eval", update, {"mean_return": result["mean_return"], **result["metrics"]})
    run.watchdog.state_success_rule(result["success_rule"])
    run.display.say(f"Evaluation after {update} updates: {success_text(result)}")
    for name, own in result.get("by_env", {}).items():
        run.display.say(f"Of that, {name}: {success_text(own)}")
    run.checkpointer.find_best()
