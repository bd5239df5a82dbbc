"""SDPO and on-policy distillation, against TRL's SDPO trainer and against plain forward passes."""

import math
import random
from collections import defaultdict
from copy import deepcopy
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from ladder_envs import Ladder
from safetensors.torch import load_file
from trainer_kit import (
    HOUSEHOLD,
    coin_tosser,
    interrupted_after_two_updates,
    metrics_of,
    naive_logprobs,
    relative_error,
    roll_out,
    save_policy,
    small_config,
    steps_of,
    tiny_policy,
)

import trainers.modeling.policy
from agentgym import InputError
from trainers import audit_credit, read_groups, train, write_report
from trainers.algorithms import sdpo
from trainers.algorithms.run import Run
from trainers.learner.learner import Learner
from trainers.modeling.models import load_policy
from trainers.modeling.scorer import Scorer
from trainers.rollout.collector import make_chat

LADDER = {
    "env": "ladder_envs:Ladder",
    "chat": {"template": "compact", "history": "none"},
    "sampling": {"constrained": True},
    "rollout": {"tasks": 4, "group_size": 4},
    "learner": {"lr": 1e-2},
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    shapes = {"student": {}, "teacher": {"hidden_size": 48}, "short": {"max_position_embeddings": 400}}
    saved = {name: save_policy(tiny_policy(**shape), folder / name) for name, shape in shapes.items()}
    padded_rows = save_policy(tiny_policy("gpt2", n_positions=2048), folder / "gpt2")
    return SimpleNamespace(**saved, gpt2=padded_rows, tosser=coin_tosser(folder / "tosser", bias=0.1))


@pytest.fixture(scope="module")
def trl():
    return pytest.importorskip("trl.experimental.sdpo.sdpo_trainer")


def started(name, model, history="full", **settings):
    """An algorithm and its learner, as a run sets them up."""
    shared = {"env": HOUSEHOLD, "model": model, "chat": {"template": "compact", "history": history}}
    config = small_config(name, shared, {"learner": {"max_grad_norm": 1e9, "max_logprob_gap": 1e9}}, settings)
    policy, temperature = load_policy(model, config.hardware, config.lora), config.sampling.temperature
    scorer = Scorer(policy, temperature, config.learner.micro_batch_tokens)
    run = Run(config, make_chat(HOUSEHOLD, {}, config.chat), policy.encoder(), scorer)
    algorithm = config.algorithm
    algorithm.start(run)
    loss = algorithm.token_losses
    return algorithm, Learner(policy, config.learner, temperature, None, True, loss, run.teacher)


def played(policy, history="full", **settings):
    """Three groups of three. Two rollouts of the first succeed, and one of the second has feedback."""
    groups = roll_out(policy, history, tasks=3, group_size=3, **settings)
    for rollout in groups[0].trajectories[:2]:
        rollout.success, rollout.steps[-1].reward = True, 1.0
    groups[1].trajectories[0].steps[0].feedback = "Wrong room."
    return groups


def gradient(learner, samples):
    metrics = learner.update(samples, lr=0.0)
    state = learner.optimizer.state()
    return metrics, torch.cat(
        [10 * state[f"exp_avg/{name}"].flatten() for name in learner.policy.trainable()]
    )


def naive_gradient(policy, loss):
    return torch.cat([part.flatten() for part in torch.autograd.grad(loss, [*policy.trainable().values()])])


def naive_logits(model, step, temperature=1.0):
    logits = model(input_ids=torch.tensor([step.context + step.ids])).logits[0, len(step.context) - 1 : -1]
    ruled_out = torch.full_like(logits, -torch.inf if step.allowed else 0.0)
    for position, allowed in enumerate(step.allowed or ()):
        ruled_out[position, list(allowed)] = 0.0
    return logits / temperature + ruled_out


def nudge(policy):
    noise = torch.Generator().manual_seed(0)
    weights = policy.whole_weights().items()
    policy.load_weights({name: w + 0.02 * torch.randn(w.shape, generator=noise) for name, w in weights})


def prompts(algorithm, groups):
    """For each group, rollout and step, the teacher's prompt, or None."""
    samples, decode = iter(algorithm.samples(groups)), algorithm.run.encoder.decode

    def prompt():
        step = next(samples).teacher_step
        return step and decode(step.context)

    return [[[prompt() for _ in rollout.steps] for rollout in group.completed] for group in groups]


@pytest.mark.parametrize("alpha", [0.0, 0.25, 0.5, 1.0])
@pytest.mark.parametrize("top_k", [1, 20, 100])
def test_the_divergence_and_its_gradient_are_trls(top_k, alpha, trl):
    student, teacher = 3 * torch.randn(2, 4, 7, 300, generator=torch.Generator().manual_seed(0))
    student.requires_grad_(), teacher.requires_grad_()
    options = {"distillation_topk": top_k, "distillation_alpha": alpha, "distillation_add_tail": True}
    expected = trl.compute_topk_self_distillation_loss(student, teacher.detach(), **options)
    found = sdpo.divergence(student, teacher, top_k, alpha)
    torch.testing.assert_close(found, expected)
    found.sum().backward()
    torch.testing.assert_close(student.grad, torch.autograd.grad(expected.sum(), student)[0])
    assert teacher.grad is None and found.min() > 0


def test_the_divergence_by_hand_and_with_tokens_ruled_out():
    student = torch.tensor([0.5, 0.3, 0.2, 0.0]).log().requires_grad_()
    teacher = torch.tensor([0.1, 0.2, 0.7, 0.0]).log()
    one_and_tail = 0.5 * math.log(0.5 / 0.1) + 0.5 * math.log(0.5 / 0.9)
    whole = 0.5 * math.log(5) + 0.3 * math.log(1.5) + 0.2 * math.log(2 / 7)
    found = torch.stack([sdpo.divergence(student, teacher, top_k, 1) for top_k in (1, 4, 99)])
    assert found.tolist() == pytest.approx([one_and_tail, whole, whole], abs=1e-5)
    assert torch.autograd.grad(found.sum(), student)[0].isfinite().all()
    with pytest.raises(InputError, match="top_k"):
        sdpo.divergence(student, teacher, 0, 1)


@pytest.mark.parametrize(
    ("top_k", "alpha", "grpo_share"), [(100, 0.5, 0.0), (20, 1.0, 0.0), (20, 0.0, 0.3), (0, 1.0, 0.0)]
)
def test_an_update_has_the_loss_and_gradient_of_trls_trainer(top_k, alpha, grpo_share, models, trl):
    options = {"top_k": top_k, "alpha": alpha, "grpo_share": grpo_share, "aggregation": "trajectory"}
    algorithm, learner = started("sdpo", models.student, algorithm=options, sampling={"temperature": 0.8})
    policy = learner.policy
    groups = roll_out(policy, tasks=2, group_size=4, steps=1, temperature=0.8)
    for rollout in (rollout for group in groups for rollout in group.trajectories[:2]):
        rollout.success, rollout.steps[-1].reward = True, 1.0
    nudge(policy)
    # Replayed steps keep the old log-probabilities that they were sampled with, so ratios are not 1.
    samples = [replace(sample, replayed=bool(top_k)) for sample in algorithm.samples(groups)]
    steps = steps_of(groups)
    informed = algorithm.teacher_steps([group.completed for group in groups], learner.teacher.model)

    def padded(rows, side):
        return torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), True, padding_side=side)

    def masks(rows, side):
        return padded([[1] * len(row) for row in rows], side)

    replies, own, shown = [s.ids for s in steps], [s.context for s in steps], [s.context for s in informed]
    inputs = {
        "prompt_ids": padded(own, "left"),
        "prompt_mask": masks(own, "left"),
        "completion_ids": padded(replies, "right"),
        "completion_mask": masks(replies, "right"),
        "teacher_input_ids": torch.cat([padded(shown, "left"), padded(replies, "right")], 1),
        "teacher_attention_mask": torch.cat([masks(shown, "left"), masks(replies, "right")], 1),
        "old_per_token_logps": padded([step.logprobs for step in steps], "right") if top_k else None,
        "advantages": torch.tensor([1.0, 1.0, -1.0, -1.0] * 2),
    }
    trainer = object.__new__(trl.SDPOTrainer)  # its loss, without its data loader and generation
    vars(trainer).update(
        args=SimpleNamespace(
            distillation_weight=1 - grpo_share,
            distillation_mode="topk_logits" if top_k else "sampled_token",
            distillation_topk=top_k,
            distillation_alpha=alpha,
            distillation_add_tail=True,
            distillation_is_clip=2.0,
            teacher_model_kind="ema",
        ),
        model=policy.model,
        teacher_model=learner.teacher.model.model,
        accelerator=SimpleNamespace(reduce=lambda values, reduction: values, gather=lambda values: values),
        _metrics=defaultdict(lambda: defaultdict(list)),
        use_teacher_server=False,
        model_kwarg_keys=(),
        temperature=0.8,
        importance_sampling_level="token",
        loss_type="grpo",
        epsilon_low=0.2,
        epsilon_high=0.2,
    )
    loss = trainer.compute_loss(policy.model, inputs)
    expected = naive_gradient(policy, loss)
    metrics, found = gradient(learner, samples)
    assert relative_error(found, expected) < 1e-4
    # For the sampled token alone, the two surrogate losses differ in value and share their gradient.
    assert not top_k or metrics["loss"] == pytest.approx(loss.item(), rel=1e-4)


@pytest.mark.parametrize(
    ("name", "history", "model", "settings"),
    [
        ("sdpo", "full", "student", {}),
        ("sdpo", 1, "student", {"learner": {"micro_batch_tokens": 200, "gradient_checkpointing": True}}),
        ("sdpo", "none", "student", {"lora": {"rank": 4}, "sampling": {"constrained": True}}),
        ("sdpo", "full", "gpt2", {"algorithm": {"grpo_share": 0.4}}),
        ("distill", "full", "student", {"learner": {"micro_batch_tokens": 200}}),
        ("distill", 1, "gpt2", {"lora": {"rank": 4}, "algorithm": {"grpo_share": 0.4}}),
    ],
)
def test_the_gradient_is_that_of_plain_passes(name, history, model, settings, models, monkeypatch):
    options = {"top_k": 10, "distill": {"teacher": models.teacher}, **settings.get("algorithm", {})}
    algorithm, learner = started(name, getattr(models, model), history, **{**settings, "algorithm": options})
    policy, teacher = learner.policy, learner.teacher.model
    monkeypatch.setattr(
        trainers.modeling.policy, "logits_per_chunk", lambda _: 7 * policy.model.config.vocab_size
    )
    groups = played(policy, history, **settings.get("sampling", {}))
    nudge(policy)
    samples = algorithm.samples(groups)
    divergences = [
        sdpo.divergence(
            naive_logits(policy.model, sample.step),
            naive_logits(teacher.model, sample.teacher_step),
            10,
            algorithm.alpha,
        )
        for sample in samples
        if sample.teacher_step
    ]
    assert len(divergences) == (10 if name == "sdpo" else 27)
    outcomes = [2**-0.5, 2**-0.5, -(2**0.5)]
    rewarded = zip(outcomes, groups[0].trajectories, strict=True)
    grpo = sum(
        -a * naive_logprobs(policy.model, step).sum() for a, rollout in rewarded for step in rollout.steps
    )
    share, tokens = algorithm.grpo_share, sum(len(step.ids) for step in steps_of(groups))
    expected = naive_gradient(policy, (1 - share) * torch.cat(divergences).mean() + share * grpo / tokens)
    assert relative_error(gradient(learner, samples)[1], expected) < 2e-4


def test_no_pass_holds_more_than_a_chunk_of_logits(models, monkeypatch):
    algorithm, learner = started("distill", models.student, algorithm={"teacher": models.teacher})
    policy, vocabulary = learner.policy, learner.policy.model.config.vocab_size
    samples = algorithm.samples(played(policy))
    monkeypatch.setattr(trainers.modeling.policy, "logits_per_chunk", lambda _: 7 * vocabulary)
    made, kept = [], []
    for model in (policy.model, learner.teacher.model.model):
        model.lm_head.register_forward_hook(lambda _, __, logits: made.append(logits.numel() // vocabulary))

    def keep(tensor):
        if tensor.data_ptr() != policy.model.lm_head.weight.data_ptr():
            kept.append(tensor.shape[-1:])
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        learner.update(samples, lr=0.0)
    assert max(made) == 7 and sum(made) > 200
    assert kept and (vocabulary,) not in kept


def test_the_teacher_runs_each_distinct_token_once_and_nothing_runs_without_it(models):
    algorithm, learner = started("sdpo", models.student, rollout={"tasks": 3})
    groups, run = played(learner.policy), []
    embeddings = learner.teacher.model.model.get_input_embeddings()
    embeddings.register_forward_hook(lambda _, ids, __: run.append(ids[0].numel()))
    samples = algorithm.samples([groups[0], groups[2]])
    metrics = learner.update(samples, lr=0.0)

    def distinct(steps):
        rows = [step.context + step.ids[:-1] for step in steps]
        return len({row[:end] for row in rows for end in range(1, len(row) + 1)})

    assert run == [distinct(sample.teacher_step for sample in samples if sample.teacher_step)]
    assert metrics["trained_tokens"] == distinct(steps_of(groups[:1]))
    assert learner.update(algorithm.samples(groups[2:]), lr=0.0)["grad_norm"] == 0 and len(run) == 1
    assert started("sdpo", models.student, algorithm={"grpo_share": 1.0})[1].teacher is None


def test_what_the_teacher_is_shown(models):
    algorithm, learner = started("sdpo", models.student)
    groups = played(learner.policy, steps=2)
    for number, rollout in enumerate(groups[0].trajectories):
        rollout.steps[0].reply, rollout.steps[1].reply = f"<think>\nsecret</think>go {number}", "stop"
    groups[0].trajectories[2].steps[1].feedback = "A solution comes first."
    groups[1].trajectories[1].steps[1].feedback = "Too slow."
    groups[2].trajectories[0].success, groups[2].trajectories[0].steps[0].feedback = True, "Not a failure."
    groups[2].trajectories[1].error = "It crashed."
    solved, told, lone = prompts(algorithm, groups)
    for texts, sibling in zip(solved, (1, 0, 0), strict=True):
        assert all(f"Correct solution:\n\ngo {sibling}\nstop\n" in text for text in texts)
        assert not any("secret" in text or "comes first" in text for text in texts)
    assert "Wrong room." in told[0][0] and told[0][1] is None
    assert all("Too slow." in text for text in told[1]) and told[2] == [None, None]
    assert lone[0] == [None, None] and all(lone[1])

    def with_settings(**options):
        return prompts(started("sdpo", models.student, algorithm=options)[0], groups)

    assert "comes first" in with_settings(solutions=False)[0][2][0]
    assert with_settings(feedback="none")[1] == [[None, None]] * 3
    groups[1].trajectories[2].last_observation = "You fell."
    assert "You fell." in with_settings(feedback="observation")[1][2][0]
    shuffled = with_settings(shuffle_blocks=True)
    assert all("Wrong room." in text for texts in shuffled[0] for text in texts)
    assert all("go 1\nstop" in text for text in shuffled[2][1])
    assert [[list(map(bool, texts)) for texts in group] for group in shuffled] == [
        [list(map(bool, texts)) for texts in group] for group in (solved, told, lone)
    ]


def test_long_feedback_is_shortened_and_the_prompt_is_not(models):
    algorithm, learner = started("sdpo", models.short, "none")
    groups = roll_out(learner.policy, "none", tasks=1, steps=1)
    step, too_long = steps_of(groups)
    step.feedback = too_long.feedback = "First line. " + "More. " * 2000
    too_long.ids = (5,) * (400 - len(too_long.context))
    shown, left_out = (sample.teacher_step for sample in algorithm.samples(groups))
    text = algorithm.run.encoder.decode(shown.context)
    assert (
        "First line." in text
        and "solve the original question" in text
        and shown.context[-1] == step.context[-1]
    )
    assert len(shown.context + shown.ids) <= 400 and left_out is None
    assert algorithm.run.metrics == {"teacher_steps": 1, "teacher_too_long": 1}


def test_distillations_control_gives_each_reply_another_tasks_prompt(models):
    algorithm, learner = started(
        "distill", models.student, algorithm={"teacher": models.teacher, "shuffle_prompts": True}
    )
    groups = roll_out(learner.policy, steps=1)
    first, second = (steps_of([group])[0].context for group in groups)
    shown = [sample.teacher_step for sample in algorithm.samples(groups)]
    assert [step.context for step in shown] == [second, second, first, first] and first != second
    assert [step.ids for step in shown] == [step.ids for step in steps_of(groups)]


@pytest.mark.parametrize("rank", [0, 4])
def test_the_teacher_follows_the_policy(rank, models):
    algorithm, learner = started(
        "sdpo", models.student, algorithm={"teacher_rate": 0.25}, lora={"rank": rank}
    )
    start = deepcopy(learner.policy.whole_weights())
    nudge(learner.policy)
    for _ in range(2):
        algorithm.after_update([])
    for name, weight in learner.policy.trainable().items():
        expected = 0.75**2 * start[name] + (1 - 0.75**2) * weight
        torch.testing.assert_close(algorithm.state()[f"teacher/{name}"], expected)
    pairs = zip(learner.policy.model.parameters(), learner.teacher.model.model.parameters(), strict=True)
    assert all((own.data_ptr() == other.data_ptr()) != own.requires_grad for own, other in pairs)


@pytest.mark.parametrize("name", ["sdpo", "distill"])
def test_an_adapter_resumes_exactly(name, models, tmp_path, monkeypatch):
    options = {"grpo_share": 0.2, "sdpo": {"teacher_rate": 0.5}, "distill": {"teacher": models.teacher}}
    settings = {
        "model": models.tosser,
        "algorithm": options,
        "lora": {"rank": 4},
        "learner": {"minibatches": 2},
    }
    config = small_config(name, LADDER, settings)
    train(config, tmp_path / "whole", quiet=True)
    interrupted_after_two_updates(config, tmp_path / "parts", monkeypatch)
    train(config, tmp_path / "parts", resume=True, quiet=True)
    whole, parts = (
        load_file(next((tmp_path / run).glob("model/*.safetensors"))) for run in ("whole", "parts")
    )
    torch.testing.assert_close(whole, parts, rtol=0, atol=0)
    assert all(row["divergence"] > 0 for row in metrics_of(tmp_path / "parts"))


def test_feedback_goes_from_the_environment_to_the_teacher_and_the_files(models, tmp_path, monkeypatch):
    def step(self, action, real=Ladder.step):
        *outcome, info = real(self, action)
        return *outcome, {**info, "feedback": f"After {self.steps}." if self.steps > 1 else None}

    monkeypatch.setattr(Ladder, "step", step)
    settings = {"model": models.tosser, "updates": 1, "algorithm": {"solutions": False}}
    train(small_config("sdpo", LADDER, settings), tmp_path / "run", quiet=True)
    groups = read_groups(next(tmp_path.glob("run/trajectories/*")))
    rollouts = [rollout for group in groups for rollout in group.trajectories]
    assert {tuple(step.feedback for step in rollout.steps) for rollout in rollouts} == {
        ("", "After 2.", "After 3.")
    }
    failures = sum(not rollout.success for rollout in rollouts)
    assert metrics_of(tmp_path / "run")[0]["teacher_steps"] == 3 * failures > 0
    write_report(tmp_path / "run", out=tmp_path / "page.html", model="none")
    assert "sdpo" in (tmp_path / "page.html").read_text()


@pytest.fixture(scope="module")
def expert(models, tmp_path_factory):
    settings = {"model": models.tosser, "updates": 8, "rollout": {"group_size": 1}}
    return str(
        train(small_config("sft", LADDER, settings), tmp_path_factory.mktemp("expert"), quiet=True).model
    )


@pytest.mark.parametrize("top_k", [0, 100])
def test_distillation_learns_from_its_teacher_with_one_rollout_of_a_task(top_k, models, expert, tmp_path):
    settings = {
        "model": models.tosser,
        "updates": 8,
        "algorithm": {"teacher": expert, "top_k": top_k},
        "rollout": {"tasks": 8, "group_size": 1},
        "eval": {"episodes": 64, "temperature": 1.0},
    }
    result = train(small_config("distill", LADDER, settings), tmp_path, quiet=True)
    assert result.before["success_rate"] < 0.65 and result.after["success_rate"] > 0.85


def test_sdpo_learns_from_feedback_that_its_model_can_read(models, tmp_path, monkeypatch):
    # The cold start guesses, unless a hint says what to do. So all that is learnt later comes from feedback.
    coin, real = random.Random(0), Ladder.step
    monkeypatch.setattr(Ladder, "expert_action", lambda self, advice="": advice or coin.choice("ab"))
    monkeypatch.setattr(Ladder, "hint", lambda self: coin.choice("ab"))
    cold_start = {
        "model": models.student,
        "updates": 30,
        "algorithm": {"blocks": 0.7, "block_kinds": ["hint"], "noise": 0.0},
        "rollout": {"tasks": 8, "group_size": 1},
    }
    reader = train(small_config("sft", LADDER, cold_start), tmp_path / "reader", quiet=True).model

    def success_when_told(feedback):
        def step(self, action):
            *outcome, info = real(self, action)
            return *outcome, {**info, "feedback": feedback}

        monkeypatch.setattr(Ladder, "step", step)
        settings = {
            "model": str(reader),
            "updates": 6,
            "algorithm": {"solutions": False, "feedback_template": "{text}"},
            "learner": {"lr": 3e-3},
            "eval": {"episodes": 32, "temperature": 1.0},
        }
        result = train(small_config("sdpo", LADDER, settings), tmp_path / feedback, quiet=True)
        return result.after["success_rate"]

    assert success_when_told("a") > 0.85 and success_when_told("b") < 0.4  # a guess wins half


def test_the_sampled_token_form_is_audited(models, expert):
    settings = {key: LADDER[key] for key in ("env", "chat", "sampling")}
    options = {"top_k": 0, "distill": {"teacher": expert}}
    result = audit_credit(
        model=models.tosser, methods=("sdpo", "distill"), algorithm=options, tasks=8, branches=4, **settings
    )
    assert result["methods"]["distill"]["ci95"][0] > 0 and "shuffled_blocks" in result["methods"]["sdpo"]


def test_a_teacher_with_another_tokenizer_or_other_weights_is_refused(models, tmp_path):
    def run(teacher, **options):
        settings = {
            "model": models.tosser,
            "algorithm": {"teacher": teacher},
            "updates": options.pop("updates"),
        }
        train(small_config("distill", LADDER, settings), tmp_path / "run", quiet=True, **options)

    with pytest.raises(InputError, match="policy's tokenizer"):
        run(save_policy(tiny_policy(template="{{ messages }}"), tmp_path / "stranger"), updates=1)
    assert not (tmp_path / "run").exists()
    run(save_policy(tiny_policy(), tmp_path / "teacher"), updates=1)
    with pytest.raises(InputError, match="has changed"):
        run(save_policy(tiny_policy(hidden_size=48), tmp_path / "teacher"), updates=2, resume=True)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("distill", {}, "algorithm.teacher"),
        (
            "distill",
            {"algorithm": {"teacher": "nano", "grpo_share": 0.5}, "rollout": {"group_size": 1}},
            "group_size",
        ),
        (
            "distill",
            {"algorithm": {"teacher": "nano", "shuffle_prompts": True}, "rollout": {"tasks": 1}},
            "tasks",
        ),
        ("sdpo", {"algorithm": {"solutions": False, "feedback": "none"}}, "Both are off"),
        ("sdpo", {"algorithm": {"solution_template": "Solve it."}}, "{text}"),
    ],
)
def test_settings_that_would_teach_nothing_are_refused(name, settings, message, models):
    with pytest.raises(InputError, match=message):
        started(name, models.student, **settings)
