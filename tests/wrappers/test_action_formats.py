import re

import gymnasium as gym
import pytest
from prompt_kit import asks, shop

from agentgym import InputError
from agentgym.common.tool_calls import write_call
from wrappers import Chat, InvalidActionPenalty

HOUSEHOLD, SEARCH, MATH = "agentgym/Household-v0", "agentgym/SearchQA-v0", "agentgym/Math-v0"


def started(env, reply_format, **options):
    chat = Chat(gym.make(env) if isinstance(env, str) else env, reply_format=reply_format, **options)
    return chat, chat.reset(seed=3)[0]


def between_hashes(reply):
    found = re.search("##(.*)##", reply)
    return found and found[1]


def text_of(reply, span):
    return span and reply[slice(*span)]


@pytest.mark.parametrize("history", ["full", 1])
@pytest.mark.parametrize("reply_format", ["react", "tools", "bare", "tagged"])
@pytest.mark.parametrize("env", [HOUSEHOLD, SEARCH, MATH])
def test_the_expert_wins_in_every_format(env, reply_format, history):
    chat, messages = started(env, reply_format, history=history)
    assert ("inside <action>" in str(messages) or "one of <" in str(messages)) == (reply_format == "tagged")
    ended = False
    while not ended:
        assert ("tools" in messages[0]) == (reply_format == "tools")
        messages, _, terminated, truncated, info = chat.step(
            chat.format_reply(chat.unwrapped.expert_action())
        )
        assert info["valid"] and info["spans"]["action"] and messages in chat.observation_space
        ended = terminated or truncated
    assert info["success"]


@pytest.mark.parametrize(
    ("reply", "thought"),
    [
        ("Thought: I should see.\nAction: look", "I should see."),
        ("I should see.\naction:look\n", "I should see."),
        ("Thought 2: Hm.\nAction 2: look\nObservation 2: a key\nAction 3: inventory", "Hm."),
        ("**Thought:** Hm.\n\n**Action:** `look`\n\nThat will help.", "Hm."),
        ("Thought: Hm. Action: look", "Hm."),
        ("Thought: my next action: a glance\r\nAction: look\r\n", "my next action: a glance"),
        ("Action:\n```\nlook\n```", None),
        ("<think>Action: inventory</think>Action: look", "Action: inventory"),
    ],
)
def test_react_takes_the_first_action(reply, thought):
    info = started(HOUSEHOLD, "react")[0].step(reply)[4]
    assert (info["action"], info["valid"]) == ("look", True)
    assert "look" in text_of(reply, info["spans"]["action"])
    assert text_of(reply, info["spans"]["reasoning"]) == thought


@pytest.mark.parametrize(
    "reply", ["Thought: look", "Action:", "Action:\nObservation: look", "<think>Action: look"]
)
def test_a_react_reply_without_an_action_is_invalid(reply):
    assert started(HOUSEHOLD, "react")[0].step(reply)[4]["reason"] == "no_action"


@pytest.mark.parametrize(
    ("reply", "command"),
    [
        ("Action: Search[old [red] mill]", "<search>old [red] mill</search>"),
        ('Action: search\nAction Input: {"query": "mill"}', "<search>mill</search>"),
        ("Action: Finish[1,200]", "<answer>1,200</answer>"),
        ("Thought: done\nFinal Answer: 1.50", "<answer>1.50</answer>"),
        ("Action: <search>mill</search>", "<search>mill</search>"),
    ],
)
def test_react_names_an_environments_own_tags(reply, command):
    assert started(SEARCH, "react")[0].step(reply)[4]["action"] == command


def test_react_is_cut_before_a_result_that_the_model_made_up():
    chat, _ = started(HOUSEHOLD, "react")
    assert chat.cut_reply("Action: look\nObservation: a key\nAction: take key") == "Action: look"


def test_react_calls_the_tools_of_prompts():
    chat, messages = started(shop(data=[{"prompt": "Jam and tea?", "items": ["jam", "tea"]}]), "react")
    assert "Action Input" in messages[0]["content"] and "Look up a price." in messages[0]["content"]
    assert "tools" not in messages[0]
    assert chat.step('Action: price\nAction Input: {"item": "jam"}')[0][-1]["content"] == "Observation: 8"
    assert chat.step("Action: price[tea]")[0][-1] == {"role": "user", "content": "Observation: 3"}
    assert chat.step("Thought: 8 + 3\nFinal Answer: 11")[1:3] == (1.0, True)


def test_several_calls_take_several_steps_and_their_penalties_add_up():
    chat, messages = started(InvalidActionPenalty(gym.make(HOUSEHOLD), 0.25), "tools")
    assert [tool["function"]["name"] for tool in messages[0]["tools"]] == ["act"]
    calls = [
        write_call("act", {"command": "fly"}),
        write_call("jump", {}),
        write_call("act", {"c": "inventory"}),
    ]
    reply = "First this. " + "\n".join(calls) + " Then more."
    messages, reward, _, _, info = chat.step(reply)
    results = [message["content"] for message in messages if message["role"] == "tool"]
    assert (
        "Nothing happens" in results[0] and "Unknown tool 'jump'" in results[1] and "carrying" in results[2]
    )
    assert (reward, info["penalty"], info["valid"], info["step"]) == (-0.5, 0.5, False, 3)
    assert text_of(reply, info["spans"]["action"]) == "\n".join(calls)
    assert text_of(reply, info["spans"]["reasoning"]) == "First this."


def test_calls_after_the_end_of_an_episode_are_no_second_guess():
    chat, _ = started(MATH, "tools")
    guesses = [write_call("answer", {"answer": text}) for text in ("-98765", chat.unwrapped.reference())]
    _, reward, terminated, _, info = chat.step("".join(guesses))
    assert (reward, terminated, info["success"], info["step"]) == (0, True, False, 1)


def test_a_reply_without_a_call_answers_a_question():
    chat, _ = started(MATH, "tools")
    assert chat.step(chat.unwrapped.reference())[4]["success"]
    assert started(HOUSEHOLD, "tools")[0].step("look")[4]["reason"] == "no_action"


def test_prompts_keeps_its_own_messages_and_the_whole_reply():
    prompt = [{"role": "system", "content": "Be {{ brief }}."}, {"role": "user", "content": "Go."}]
    env = shop(data=[{"prompt": prompt}], reward=lambda reply: reply == "<think>a</think> b")
    chat, messages = started(env, "", history=1)
    assert messages == [{**prompt[0], "tools": env.metadata["tools"]}, prompt[1]]
    for _ in range(2):
        messages = chat.step(asks("tea", "jam"))[0]
    assert [message["role"] for message in messages[2:]] == ["assistant", "tool", "tool"] * 2
    _, reward, _, _, info = chat.step("<think>a</think> b")
    assert reward == 1 and info["spans"] == {"reasoning": (7, 8), "action": (17, 18)}


def test_the_users_parser_gives_the_command():
    chat, messages = started(HOUSEHOLD, between_hashes)
    assert "<action>" not in str(messages)
    info = chat.step("I will ##look## now")[4]
    assert (info["action"], info["valid"], info["spans"]["action"]) == ("look", True, (9, 13))
    assert chat.step("look")[4]["reason"] == "no_action"
    with pytest.raises(InputError, match=r"parser\.write"):
        chat.format_reply("look")
    assert started(HOUSEHOLD, str.lower)[0].format_reply("look") == "look"


@pytest.mark.parametrize(
    ("reply_format", "cause"),
    [
        ("reakt", "Did you mean 'react'"),
        ("re:I", "is a function"),
        (len, "a string or None"),
        (int, "return None"),
    ],
)
def test_a_wrong_format_or_parser_is_named(reply_format, cause):
    with pytest.raises(InputError, match=cause):
        started(HOUSEHOLD, reply_format)[0].step("look")
