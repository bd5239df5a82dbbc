"""VideoQA on files: sharing, the check of media, and generated clips that are written out."""

import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from agentgym import EnvError, InputError
from agentgym.video import decoding, exporting

av = pytest.importorskip("av")

from clip_kit import VIDEO_QA, observe, write_clip, write_questions, zero_the_middle  # noqa: E402


@pytest.fixture
def mixed(tmp_path):
    """Three usable clips, with sound, with silence and with no track, and two that are not."""
    write_clip(tmp_path / "good.mp4")
    write_clip(tmp_path / "silent.mp4", beeps=())
    write_clip(tmp_path / "mute.mp4", sound=())
    (tmp_path / "empty.mp4").touch()
    names = ("good", "gone", "silent", "empty", "mute", "gone")
    return write_questions(tmp_path / "q.jsonl", *(f"{name}.mp4" for name in names))


def test_the_check_lists_every_fault(mixed):
    with pytest.raises(InputError, match="3 of 6 questions") as caught:
        gym.make(VIDEO_QA, data=mixed).unwrapped.check_data()
    for expected in ("gone.mp4 is missing. (question q-2 and 1 more)", "empty.mp4 is empty", "skip_broken"):
        assert expected in str(caught.value)


def test_skipping_leaves_a_working_environment(mixed):
    env = gym.make(VIDEO_QA, data=mixed, skip_broken=True).unwrapped
    left_out, soundless = env.check_data()
    assert "empty.mp4" in left_out and soundless == "1 of 6 questions have no sound track."
    assert env.task_ids == ["q-1", "q-3", "q-5"]
    assert env.data_hash() != gym.make(VIDEO_QA, data=mixed).unwrapped.data_hash()
    check_env(env, skip_render_check=True)


def test_media_root_and_a_file_with_nothing_usable(tmp_path):
    write_clip(tmp_path / "elsewhere" / "a.mp4")
    questions = write_questions(tmp_path / "q.jsonl", "a.mp4")
    with pytest.raises(InputError, match="No question is left"):
        gym.make(VIDEO_QA, data=questions, skip_broken=True).reset()
    assert gym.make(VIDEO_QA, data=questions, media_root=tmp_path / "elsewhere").unwrapped.check_data() == []


def test_a_thorough_check_finds_damage_between_the_ends(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", seconds=8)
    with av.open(clip) as container:
        position = next(
            packet.pos for packet in container.demux(video=0) if packet.pts * packet.time_base >= 4
        )
    with clip.open("rb+") as file:
        file.seek(position)
        file.write(b"\xff" * 16)
    env = gym.make(VIDEO_QA, data=write_questions(tmp_path / "q.jsonl", clip)).unwrapped
    assert (env.media_report().broken, env.media_report(thorough=True).broken) == (set(), {"q-1"})


@pytest.mark.parametrize("suffix", [".mp4", ".webm", ".mkv", ".mp3"])
def test_damage_between_the_ends_is_an_error_of_that_episode(tmp_path, suffix):
    bad = zero_the_middle(write_clip(tmp_path / f"bad{suffix}", seconds=24, beeps=range(24)))
    questions = write_questions(tmp_path / "q.jsonl", bad, write_clip(tmp_path / "good.mp4"))
    env = gym.make(VIDEO_QA, data=questions, skip_broken=True).unwrapped
    assert env.task_ids == ["q-1", "q-2"]
    with pytest.raises(EnvError, match=bad.name) as caught:
        env.reset(options={"task_id": "q-1"})
    assert isinstance(caught.value, InputError)
    assert env.reset(options={"task_id": "q-2"})[0]["images"]


def test_a_decode_that_hangs_is_given_up_and_then_ends(tmp_path, monkeypatch):
    released, decoders, converted = threading.Event(), [], []

    def hanging_converter(*_):
        decoders.append(threading.current_thread())
        released.wait()
        return converted.append

    clip = write_clip(tmp_path / "a.mp4", seconds=6)
    monkeypatch.setattr(decoding, "_converter", hanging_converter)
    with pytest.raises(EnvError, match=r"a\.mp4 took over 0\.3 s to decode"):
        observe(clip, timeout=0.3)
    released.set()
    for thread in decoders:
        thread.join()
    assert len(converted) <= 1  # of 16


def test_a_dropped_sense_needs_no_file(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", sound=())
    assert len(observe(clip, {"audio": "gone.wav"}, modalities="video", frames=3)["images"]) == 3
    with pytest.raises(InputError, match="no sound track"):
        observe(clip, {"audio": "a.mp4"})
    seen = observe(write_clip(tmp_path / "b.mp4"), modalities="audio")
    assert (seen["images"], seen["frame_times"], len(seen["audio"])) == ((), (), 32_000)


def test_environments_share_a_clip_until_its_file_changes(tmp_path):
    clip = write_clip(tmp_path / "a.mp4")
    first, second = observe(clip), observe(clip, {"question": "Another?"})
    assert first["audio"] is second["audio"] and first["images"][0] is second["images"][0]
    assert not first["audio"].flags.writeable
    assert len(observe(write_clip(clip, seconds=1))["audio"]) == pytest.approx(16_000, abs=300)


def test_written_clips_read_back_as_they_were_generated(tmp_path):
    folder = exporting.write_clips(tmp_path / "out", count=6, splits="train,test", frame_size=96)
    envs = [gym.make(VIDEO_QA, data=data, split="test", frames=2, frame_size=96) for data in (None, folder)]
    assert envs[1].unwrapped.task_ids == envs[0].unwrapped.task_ids[:6]
    for task_id in envs[1].unwrapped.task_ids:
        (made, info), (read, read_info) = (env.reset(options={"task_id": task_id}) for env in envs)
        assert (made["task"], made["text"], info) == (read["task"], read["text"], read_info)
        assert read["frame_times"] == pytest.approx(made["frame_times"], abs=0.05)
        assert np.abs(np.array(made["images"], int) - read["images"]).mean() < 4
        assert np.corrcoef(made["audio"], read["audio"][: len(made["audio"])])[0, 1] > 0.9
        assert envs[1].unwrapped.expert_reasoning() == envs[0].unwrapped.expert_reasoning()
        assert envs[1].step(envs[0].unwrapped.expert_action())[1] == 1


def test_writing_replaces_nothing_and_leaves_nothing_when_it_fails(tmp_path, monkeypatch):
    (tmp_path / "mine.txt").touch()
    with pytest.raises(InputError, match="exists already"):
        exporting.write_clips(tmp_path, count=1)
    monkeypatch.setattr(exporting, "write_mp4", lambda path, clip: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        exporting.write_clips(tmp_path / "out", count=1)
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]
