"""The methods' formulas in plain Python, one number at a time. Nothing here comes from the trainers."""

import math
from statistics import fmean, pstdev

from method_kit import logprob, with_block


def sign(x):
    return (x > 0) - (x < 0)


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def within(x, low, high):
    return min(max(x, low), high)


def standardised(values):
    return [0.0 if pstdev(values) < 1e-6 else (x - fmean(values)) / (pstdev(values) + 1e-6) for x in values]


def rewards(group):
    return [sum(step.reward for step in each.steps) for each in group.trajectories]


def spread(group, values):
    pairs = zip(values, group.trajectories, strict=True)
    return [value for value, each in pairs for step in each.steps for _ in step.ids]


def grpo(group):
    return spread(group, standardised(rewards(group)))


def drgrpo(group):
    return spread(group, [reward - fmean(rewards(group)) for reward in rewards(group)])


def rloo(group):
    every = rewards(group)
    return spread(group, [x - fmean(every[:i] + every[i + 1 :] or [x]) for i, x in enumerate(every)])


def dapo(group, limit, free):
    longest = [max(len(step.ids) for step in each.steps) for each in group.trajectories]
    costs = [0 if length <= free else min(1, (length - free) / (limit - free)) for length in longest]
    return spread(group, standardised([x - cost for x, cost in zip(rewards(group), costs, strict=True)]))


def gigpo(group, gamma, weight):
    rows = []
    for whole, each in zip(standardised(rewards(group)), group.trajectories, strict=True):
        for at, step in enumerate(each.steps):
            rows.append(
                (step, whole, sum(gamma**k * later.reward for k, later in enumerate(each.steps[at:])))
            )
    result = []
    for step, whole, own in rows:
        peers = [value for other, _, value in rows if other.state_key == step.state_key]
        local = standardised(peers)[peers.index(own)] if len(group.trajectories) > 1 else 0.0
        result += [whole + weight * local] * len(step.ids)
    return result


def stepopsd_steps(advantage, gaps, alpha, mix, mode):
    weights = [
        [within(2 * sigmoid(sign(advantage) * g), 1 - alpha, 1 + alpha) for g in step] for step in gaps
    ]
    if mode == "budget":
        budgets = [fmean(abs(w - 1) for w in step) for step in weights]
        for index, budget in enumerate(budgets):
            scale = within(fmean(b for b in budgets if b) / budget, 0.5, 2) if budget else 1
            weights[index] = [1 + within((w - 1) * scale, -alpha, alpha) for w in weights[index]]
    shaped = [[advantage * (1 - mix + mix * w) for w in step] for step in weights]
    if mode == "authors" and mix:
        sizes = [fmean(map(abs, step)) for step in shaped]
        scales = [within(fmean(sizes) / (size + 1e-6), 0.5, 2) for size in sizes]
        shaped = [[x * scale for x in step] for step, scale in zip(shaped, scales, strict=True)]
    return shaped


def stepopsd(group, alpha, mix, mode, span_names):
    winners = [each for each in group.trajectories if each.success]
    result = []
    for advantage, each in zip(standardised(rewards(group)), group.trajectories, strict=True):
        values = [[advantage] * len(step.ids) for step in each.steps]
        places, gaps = [], []
        for number, step in enumerate(each.steps if winners and not each.success else []):
            inside = [at for name in span_names if name in step.spans for at in range(*step.spans[name])]
            context = with_block(step.context, "hindsight", "\n".join(s.reply for s in winners[0].steps))
            if inside:
                places += [(number, at) for at in inside]
                gaps.append([logprob(context, step.ids, at, "stale") - step.logprobs[at] for at in inside])
        shaped = [x for step in stepopsd_steps(advantage, gaps, alpha, mix, mode) for x in step]
        for (number, at), value in zip(places, shaped, strict=True):
            values[number][at] = value
        result += [x for step in values for x in step]
    return result


def belief_steps(evidence, prior, clip, decay=0.0):
    start = logit = math.log(prior / (1 - prior))
    steps = []
    for each in evidence:
        after = start + (1 - decay) * (logit - start) + within(each, -clip, clip)
        steps.append(sigmoid(after) - sigmoid(logit))
        logit = after
    return steps


def oppo(group, clip, decay, anchoring, tracking, normalisation):
    size = len(group.trajectories)
    prior = (sum(each.success for each in group.trajectories) + 1) / (size + 2)
    credits = []
    for advantage, each in zip(standardised(rewards(group)), group.trajectories, strict=True):
        evidence = [
            logprob(with_block(step.context, "answer", f"reference of {group.task.task_id}"), step.ids, at)
            - own
            for step in each.steps
            for at, own in enumerate(step.logprobs)
        ]
        steps = (
            belief_steps(evidence, prior, clip, decay)
            if tracking
            else [within(e, -clip, clip) for e in evidence]
        )
        credits += [0.0 if size == 1 else sign(advantage) * abs(a) if anchoring else a for a in steps]
    centre = fmean(credits) if normalisation == "zscore" else 0
    scale = math.sqrt(fmean((x - centre) ** 2 for x in credits))
    return [(x - centre) / scale if scale >= 1e-6 else 0.0 for x in credits]


def tas(length, strength):
    return [1 + strength * (2 * t / (length - 1) - 1) ** 2 if length > 1 else 1 for t in range(length)]


def avatar(rollouts, advantages, strength):
    pairs = zip(advantages, rollouts, strict=True)
    return [value * w for value, each in pairs for step in each.steps for w in tas(len(step.ids), strength)]


def replayed(values, baseline):
    return [within((x - baseline) / max(pstdev(values), 0.1), -5, 5) for x in values]
