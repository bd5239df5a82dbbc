"""Generated clips: the answers follow from the pixels and the samples, and need both."""

from collections import Counter, defaultdict

import numpy as np
import pytest

from agentgym.video.generator import generate, task_numbers
from agentgym.video.records import SAMPLE_RATE
from agentgym.video.scenes import COLOURS, PLACES, SECONDS, VOICES

SIZE = 96


def drawn(level, count):
    return [generate("test", number) for number in task_numbers([level], count)]


def gold(question):
    answer = question.answers[0]
    return question.options[ord(answer) - ord("A")] if question.options else answer


def seen_in(scene):
    """Each thing's shape, colour, place and direction, from the first and last frames alone."""
    first, last = scene.frames([0, SECONDS], SIZE)
    things = []
    for colour, paint in COLOURS.items():
        rows, columns = np.nonzero((first == paint).all(-1))
        if not len(rows):
            continue
        height, width = np.ptp(rows), np.ptp(columns)
        filled = (first[round(rows.mean()), round(columns.mean())] == paint).all()
        round_shape = "ball" if filled else "ring"
        shape = "bar" if width > 2 * height else "pole" if height > 2 * width else round_shape
        way = "down" if np.nonzero((last == paint).all(-1))[0].mean() > rows.mean() else "up"
        things.append((shape, colour, PLACES[int(3 * columns.mean() / SIZE)], way))
    return things


def heard_in(scene):
    """The shape behind each sound, in order, from the samples alone."""
    track, shapes = scene.audio(), []
    loud = np.flatnonzero(track)
    for burst in np.split(loud, np.flatnonzero(np.diff(loud) > SAMPLE_RATE // 100) + 1):
        power = np.abs(np.fft.rfft(track[burst[0] : burst[-1]], SAMPLE_RATE)) ** 2
        hertz = np.average(np.arange(len(power)), weights=power)
        shapes.append(["ring", "ball", "bar", "pole"][np.searchsorted([500, 1500, 4000], hertz)])
    return shapes


def solved(question, scene):
    things, sounds, words = seen_in(scene), heard_in(scene), question.text.strip("?").split()
    kind = question.category.split("/")[1]
    named = next((thing for thing in things if {*thing[:2]} & {*words}), None)
    if kind == "count":
        return str(sounds.count(named[0]))
    if question.category.startswith("seen"):
        return named[["shape", "colour", "place", "motion"].index(kind)]
    turn = {"second": 1, "third": 2, "last": -1}.get(words[-1], 0)
    source = next(thing for thing in things if thing[0] == sounds[turn])
    return source[2] if kind == "source" else source[1]


@pytest.mark.parametrize("level", ["seen", "both", "where"])
def test_every_answer_can_be_read_from_the_frames_and_the_sound(level):
    for question, scene in drawn(level, 120):
        assert solved(question, scene) == gold(question), question


def test_the_sound_alone_gives_no_answer():
    answers = defaultdict(Counter)
    for question, scene in drawn("both", 3000):
        heard = Counter(sound.thing.shape for sound in scene.sounds)
        cue = len(scene.sounds) if question.category == "both/count" else heard.most_common(1)[0][0]
        answers[question.category, cue][gold(question)] += 1
    assert len(answers) == 1 + 2 * len(VOICES)
    assert all(max(counts.values()) / counts.total() < 0.36 for counts in answers.values())


def test_a_task_is_the_same_each_time_and_splits_differ():
    assert generate("test", 7) == generate("test", 7)
    scenes = [generate(split, number)[1] for split in ("train", "valid", "test") for number in range(50)]
    assert len(set(scenes)) == len(scenes)
