import gc
import multiprocessing
import os
import re
import socket
import struct
import zlib
from fractions import Fraction

import numpy as np
import pytest

from agentgym import InputError
from agentgym.video import decoding

av = pytest.importorskip("av")
Image = pytest.importorskip("PIL.Image")
ImageOps = pytest.importorskip("PIL.ImageOps")

from clip_kit import beep_starts, frame_number, numbered_frame, observe, write_clip  # noqa: E402


def numbers(seen):
    return [frame_number(image) for image in seen["images"]]


def refusal(path, **arguments):
    with pytest.raises(InputError, match=re.escape(path.name)) as caught:
        observe(path, **arguments)
    return str(caught.value)


@pytest.mark.parametrize(
    ("name", "seconds", "audible"),
    [
        ("big-buck-bunny-480p-30s.mp4", 30, True),
        ("flower.webm", 5.06, False),
        ("friday.mp4", 6.17, True),
        ("stream-of-water-audioless.webm", 3.96, False),
        ("stream-of-water.mp4", 3.16, True),
    ],
)
def test_real_clips_decode_and_their_halves_do_not(shared_data, tmp_path, name, seconds, audible):
    whole = (shared_data / "video" / "clips" / name).read_bytes()
    (tmp_path / name).write_bytes(whole)
    seen = observe(tmp_path / name, frames=4, frame_size=112)
    assert [max(image.shape) for image in seen["images"]] == [112] * 4
    assert len({image.tobytes() for image in seen["images"]}) == 4
    assert seen["frame_times"] == pytest.approx(np.array([1, 3, 5, 7]) * seconds / 8, abs=0.2)
    assert len(seen["audio"]) / 16_000 == pytest.approx(seconds, abs=0.02)
    assert (np.abs(seen["audio"]).max() > 0.01) == audible
    (tmp_path / name).write_bytes(whole[: len(whole) // 2])
    assert "cut short" in refusal(tmp_path / name)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".webm", ".ts", ".avi", ".flv"])
def test_frames_and_sound_share_one_clock(tmp_path, suffix):
    clip = write_clip(tmp_path / f"a{suffix}", seconds=6, beeps=(1, 4.5), offset=0 if suffix == ".avi" else 3)
    seen = observe(clip, frames=5)
    slack = 0.1 if suffix == ".avi" else 0.025  # AVI can only start its picture on a whole frame
    # An encoder's lead-in may move the start of both.
    shift = seen["frame_times"][0] - numbers(seen)[0] / 10
    assert len(seen["images"]) == 5 and 0 <= shift + 1e-6 < 0.11
    assert seen["frame_times"] == pytest.approx(np.array(numbers(seen)) / 10 + shift, abs=1e-3)
    assert seen["frame_times"] == pytest.approx([0.6, 1.8, 3, 4.2, 5.4], abs=0.15)
    assert beep_starts(seen["audio"]) == pytest.approx([1 + shift, 4.5 + shift], abs=slack)
    assert seen["audio"].dtype == np.float32 and np.abs(seen["audio"]).max() == pytest.approx(0.5, abs=0.1)

    part = observe(clip, {"query_interval": [4, 5]}, frames=2)
    assert part["frame_times"] == pytest.approx(np.array(numbers(part)) / 10 + shift - 4, abs=1e-3)
    assert part["frame_times"] == pytest.approx([0.25, 0.75], abs=0.1)
    assert len(part["audio"]) == 16_000
    assert beep_starts(part["audio"]) == pytest.approx([0.5 + shift], abs=slack)


def test_a_late_start_and_a_gap_in_the_sound_shift_nothing(tmp_path):
    clip = write_clip(tmp_path / "a.mkv", seconds=5, beeps=(1.5, 4.2), sound=[(1, 2.024), (3.5, 5)])
    assert beep_starts(observe(clip)["audio"]) == pytest.approx([1.5, 4.2], abs=0.025)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_variable_frame_rate_gives_true_times(tmp_path, suffix):
    times = [*np.arange(50) / 50, 1.3, 2.9, 3.05, 3.6, 3.9]
    seen = observe(write_clip(tmp_path / f"a{suffix}", seconds=4, times=times, sound=()), frames=8)
    assert seen["frame_times"] == pytest.approx([times[number] for number in numbers(seen)])
    # Samples are even in time, and a frame that stays on show for several of them comes once.
    assert numbers(seen)[2:] == [49, 50, 52, 53]


def test_no_sound_track_differs_from_silence(tmp_path):
    assert observe(write_clip(tmp_path / "none.mp4", sound=()))["audio"].shape == (0,)
    silence = observe(write_clip(tmp_path / "silent.mp4", beeps=()))["audio"]
    assert len(silence) == 32_000 and not silence.any()


@pytest.mark.parametrize(("degrees", "mirrored"), [(90, False), (180, False), (270, False), (0, True)])
def test_a_rotated_clip_is_upright(tmp_path, degrees, mirrored):
    clip = write_clip(
        tmp_path / "a.mp4", prepare=lambda stream: stream.set_display_rotation(degrees, hflip=mirrored)
    )
    expected = np.rot90(numbered_frame(9)[:, :: -1 if mirrored else 1], degrees // 90)
    (image,) = observe(clip, {"query_interval": [0.9, 1]}, frames=1)["images"]
    assert image.shape == expected.shape and np.abs(image - expected.astype(int)).mean() < 8


def test_wide_pixels_and_scaling_keep_the_shape(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    assert observe(write_clip(tmp_path / "a.mp4", prepare=widen), frame_size=48)["images"][0].shape == (
        8,
        48,
        3,
    )


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photograph_is_turned_as_its_exif_says(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(numbered_frame(5)).save(tmp_path / "a.jpg", exif=exif, quality=95)
    with Image.open(tmp_path / "a.jpg") as photograph:
        expected = np.asarray(ImageOps.exif_transpose(photograph), int)
    (image,) = observe(tmp_path / "a.jpg")["images"]
    assert image.shape == expected.shape and np.abs(image - expected).mean() < 8


@pytest.mark.parametrize(("still", "sound"), [("a%d.png", "a.wav"), ("a.webp", "a.mp3"), ("a.jpg", "a.flac")])
def test_a_still_with_sound(tmp_path, still, sound):
    Image.fromarray(numbered_frame(5)).save(tmp_path / still)
    write_clip(tmp_path / sound)
    seen = observe(tmp_path / still, {"audio": sound})
    assert (numbers(seen), seen["frame_times"]) == ([5], ())
    assert beep_starts(seen["audio"]) == pytest.approx([0.5], abs=0.01)


@pytest.mark.parametrize(("keyint", "most"), [(10, 50), (1000, 600)])
def test_only_what_leads_to_a_sampled_frame_is_decoded(tmp_path, monkeypatch, keyint, most):
    clip = write_clip(tmp_path / "a.mp4", seconds=60, sound=(), keyint=keyint)
    decoded, plain = [], decoding._decoded
    monkeypatch.setattr(
        decoding, "_decoded", lambda *arguments: (decoded.append(1) or frame for frame in plain(*arguments))
    )
    assert numbers(observe(clip, frames=4)) == [75, 225, 375, 525]
    assert 4 <= len(decoded) < most


@pytest.mark.parametrize(
    "name", ["a.mp4", "fast.mp4", "a.webm", "a.avi", "a.wav", "a.flac", "a.jpg", "a.png"]
)
def test_cut_and_empty_files_are_named(tmp_path, name):
    path = tmp_path / name
    if path.suffix in (".jpg", ".png"):
        Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)).save(path)
    else:
        options = {"movflags": "faststart"} if name == "fast.mp4" else {}
        write_clip(path, seconds=3, beeps=np.arange(30) / 10, **options)
    whole = path.read_bytes()
    for share in (0.01, 0.3, 0.6, 0.85):
        path.write_bytes(whole[: int(share * len(whole))])
        assert re.search("cut short|damaged", refusal(path))
    path.write_bytes(b"")
    assert "is empty" in refusal(path)


def test_a_recording_that_states_no_length(tmp_path):
    clip = write_clip(tmp_path / "a.webm", seconds=4, live="1")
    with av.open(clip) as container:
        assert container.duration is None
    assert observe(clip, frames=2)["frame_times"] == pytest.approx([1, 3], abs=0.11)


def test_limits_on_length_and_size(tmp_path):
    clip = write_clip(tmp_path / "a.mp4")
    assert "max_seconds" in refusal(clip, max_seconds=1)
    assert len(observe(clip, {"query_interval": [1, 50]}, max_seconds=1)["audio"]) == 16_000
    assert "lasts 2.0 s" in refusal(clip, fields={"query_interval": [5, 6]})

    Image.new("L", (1, 1)).save(huge := tmp_path / "huge.png")
    header = b"IHDR" + struct.pack(">II", 12_000, 12_000) + huge.read_bytes()[24:29]
    huge.write_bytes(
        huge.read_bytes()[:12] + header + zlib.crc32(header).to_bytes(4) + huge.read_bytes()[33:]
    )
    assert "million pixels" in refusal(huge)


def test_nothing_but_the_named_file_is_read(tmp_path):
    write_clip(tmp_path / "real.ts")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n"
        for name, text in {
            "far.m3u8": playlist.format(url),
            "near.m3u8": playlist.format("real.ts"),
            "joined.mp4": "ffconcat version 1.0\nfile real.ts\n",
        }.items():
            (tmp_path / name).write_text(text)
            assert "cannot be decoded" in refusal(tmp_path / name)
        for name, cause in {url: "is a URL", "concat:real.ts|real.ts": "is missing"}.items():
            with pytest.raises(InputError, match=cause):
                observe(tmp_path / "real.ts", {"video": name})
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.skipif(os.name != "posix", reason="needs pipes, and colons in names")
def test_odd_files(tmp_path):
    assert len(observe(write_clip(tmp_path / "pipe:0 é #1?.mp4"), frames=2)["images"]) == 2
    os.mkfifo(tmp_path / "pipe.mp4")
    assert "a pipe" in refusal(tmp_path / "pipe.mp4")
    (tmp_path / "lfs.mp4").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in refusal(tmp_path / "lfs.mp4")


def test_a_process_forked_after_decoding_does_not_hang(tmp_path):
    write_clip(tmp_path / "clip.mp4")
    child = multiprocessing.get_context("fork").Process(target=gc.collect)
    gc.disable()
    try:
        observe(tmp_path / "clip.mp4")
        child.start()
        child.join(60)
        assert child.exitcode == 0
    finally:
        gc.enable()
        child.kill()
