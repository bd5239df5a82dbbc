"""The sandbox as a tool of Math-v0 and Prompts-v0."""

import copy

import gymnasium as gym
import pytest

import wrappers
from agentgym import InputError
from agentgym.common.tool_calls import write_call
from agentgym.sandbox import Sandbox


def test_the_tool_shows_the_output_and_then_the_error():
    tool = Sandbox().python
    assert (
        tool("\n```python\nprint(1)\nx\n```\n")
        == "1\nLine 2, in <module>: x\nNameError: name 'x' is not defined"
    )
    assert tool("1 + 1") == "Nothing was printed."
    assert len(tool("print('x' * 10**6)")) < 2010
    assert tool("import sympy; print(sympy.factorint(12))") == "{2: 2, 3: 1}"


@pytest.mark.parametrize(
    ("reply_format", "call"),
    [("tagged", "<python>print(6 * 7)</python>"), ("tools", write_call("python", {"code": "print(6 * 7)"}))],
)
def test_math_runs_code_and_then_takes_an_answer(reply_format, call):
    chat = wrappers.Chat(gym.make("agentgym/Math-v0", python=True), reply_format=reply_format)
    assert "python" in str(chat.reset(seed=0)[0][0])
    messages, reward, terminated, truncated, info = chat.step(call)
    assert (messages[-1]["content"], reward, terminated, truncated) == ("Observation: 42", 0, False, False)
    assert info["valid"]
    assert chat.step(chat.format_reply(chat.unwrapped.expert_action()))[1:3] == (1, True)


def test_math_grades_neither_code_nor_what_it_prints_and_runs_none_unless_asked():
    env = gym.make("agentgym/Math-v0", python=True, max_steps=1).unwrapped
    env.reset(seed=0)
    assert env.step(f"<python>print({env.reference()})</python>")[1:4] == (0, False, True)
    plain = gym.make("agentgym/Math-v0").unwrapped
    plain.reset(seed=0)
    assert plain.max_steps == 1 and "42" not in plain.step("<python>print(6 * 7)</python>")[0]["text"]
    with pytest.raises(InputError, match="true or false"):
        gym.make("agentgym/Math-v0", python="no")


@pytest.mark.parametrize(("sandbox", "shown"), [(True, "PermissionError"), (False, "contents")])
def test_prompts_get_the_tool_in_the_sandbox(tmp_path, sandbox, shown):
    (tmp_path / "file").write_text("contents")
    arguments = {"data": [{"prompt": "Go."}], "reward": lambda reply: 1.0, "python": True, "sandbox": sandbox}
    env = gym.make("agentgym/Prompts-v0", **arguments).unwrapped
    (schema,) = env.metadata["tools"]
    assert schema["function"]["parameters"]["required"] == ["code"]
    env.reset(seed=0)
    call = write_call("python", {"code": f"print(open({str(tmp_path / 'file')!r}).read())"})
    assert shown in copy.deepcopy(env).step(call)[0]["text"]
