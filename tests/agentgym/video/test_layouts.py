import json

import pytest

from agentgym import InputError
from agentgym.questions.sets import load_questions
from agentgym.video.locating import locate
from agentgym.video.records import Sampling

SECRET = "GIVEAWAY"
ASKED, PETS, LETTERED = "What barks?", ["A cat", "A dog"], ["A. A cat", "B. A dog"]
MMVU = "https://huggingface.co/datasets/yale-nlp/MMVU/resolve/main/videos/Art/0.mp4"

# The file's contents, where its media are, and the id, category, options and answer that it gives.
LAYOUTS = {
    "plain": (
        [{"video": "clips\\a.mp4", "question": ASKED, "options": PETS, "answer": "a dog", "caption": SECRET}],
        ["clips/a.mp4"],
        ("q-1", "", PETS, "B"),
    ),
    "OmniBench": (
        [
            {"index": 0, "task type": "Action", "question": ASKED, "options": PETS, "answer": "A dog"}
            | {"audio_path": "a.mp3", "image_path": "a.png", "audio content": SECRET, "image content": SECRET}
        ],
        ["mm_data/image/a.png", "mm_data/audio/a.mp3"],
        ("0", "Action", PETS, "B"),
    ),
    "Daily-Omni": (
        [{"Question": ASKED, "Choice": LETTERED, "Answer": "B", "video_id": "-x_1", "Type": "Sequence"}],
        ["Videos/-x_1/-x_1_video.mp4"],
        ("q-1", "Sequence", PETS, "B"),
    ),
    "WorldSense": (
        {
            "Ab": {
                "video_caption": SECRET,
                "task0": {"task_type": "Source", "question": ASKED, "candidates": LETTERED, "answer": "B"},
                "task1": {"question": "What purrs?", "candidates": LETTERED, "answer": "A"},
            }
        },
        ["videos/Ab.mp4"],
        ("Ab/task0", "Source", PETS, "B"),
    ),
    "Video-Holmes": (
        [
            {"video ID": "v", "Question ID": 3, "Question Type": "SR", "Question": ASKED, "Answer": "B"}
            | {"Options": dict(zip("AB", PETS, strict=True)), "Explanation": SECRET}
        ],
        ["videos_cropped/v.mp4"],
        ("3", "SR", PETS, "B"),
    ),
    "MMVU": (
        [
            {"id": "v_0", "video": MMVU, "question_type": "multiple-choice", "question": ASKED, "answer": "B"}
            | {"choices": {"A": "A cat", "B": "A dog", "C": ""}, "metadata": {"rationale": SECRET}}
        ],
        ["videos/Art/0.mp4"],
        ("v_0", "multiple-choice", PETS, "B"),
    ),
    "MMVU, open": (
        [{"video": MMVU, "question": ASKED, "choices": dict.fromkeys("ABCDE", ""), "answer": "A dog"}],
        ["videos/Art/0.mp4"],
        ("q-1", "", [], "A dog"),
    ),
    "MUSIC-AVQA": (
        [
            {"video_id": "007", "question_content": "Gone?", "anser": "no", "question_deleted": 1},
            {"video_id": "007", "question_id": 9, "type": '["Audio", "Counting"]', "question_deleted": 0}
            | {"question_content": "<LR> <Object>?", "templ_values": '["What", "barks"]', "anser": "dog"},
        ],
        ["007.mp4"],
        ("9", "Audio/Counting", [], "dog"),
    ),
    "AV-Counting": (
        [
            {"index": 4, "video": "a.mp4", "question": ASKED, "answer": 3, "category": "event", "type": "A2V"}
            | {"query_interval": [1, 2.5], "clue": [SECRET]}
        ],
        ["cg_videos_720p/a.mp4"],
        ("4", "event", [], "3"),
    ),
    "Video-R1": (
        [
            {"problem_id": 2, "problem": ASKED, "problem_type": "multiple choice", "options": LETTERED}
            | {
                "solution": "<answer>B</answer>",
                "path": "./STAR/a.mp4",
                "process": f"<think>{SECRET}</think>",
            }
        ],
        ["STAR/a.mp4"],
        ("2", "multiple choice", PETS, "B"),
    ),
    "Video-R1, numerical": (
        [
            {
                "problem": f"<video>\n{ASKED}",
                "options": [],
                "solution": "<answer>1.5</answer>",
                "path": "a.jpg",
            }
        ],
        ["a.jpg"],
        ("q-1", "", [], "1.5"),
    ),
}


def read(path, content=None, split=None):
    if content is not None:
        path.write_text(json.dumps(content))
    return list(load_questions(path, split, "video").questions.values())


def row(**fields):
    return [{"video": "a.mp4", "question": ASKED, "answer": "2"} | fields]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout(tmp_path, layout):
    content, files, expected = LAYOUTS[layout]
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    question, *others = read(tmp_path / "q.json", content)
    assert (question.id, question.category, list(question.options), *question.answers) == expected
    assert (question.text, question.instructions) == (ASKED, "")
    assert [other.id for other in others] == (["Ab/task1"] if layout == "WorldSense" else [])
    source = locate(question.media, None, Sampling(1, 1, 1))
    assert (source.picture.path, source.sound.path) == (tmp_path / files[0], tmp_path / files[-1])
    assert source.interval == ((1, 2.5) if layout == "AV-Counting" else None)


def test_real_annotations(shared_data):
    folder = shared_data / "video" / "annotations"
    daily, music = read(folder / "daily_omni_qa.sample.json"), read(folder / "music_avqa_val.sample.json")
    rows = json.loads((folder / "daily_omni_qa.sample.json").read_text(encoding="utf-8"))
    assert [(question.answers[0], question.options[1]) for question in daily] == [
        (row["Answer"], row["Choice"][1][3:]) for row in rows
    ]
    assert len(music) == len(json.loads((folder / "music_avqa_val.sample.json").read_bytes()))
    assert not any(set(question.text) & set("<>_") for question in music)
    assert all(len(question.media.picture) == 8 for question in music)


def test_a_spreadsheet_reads_like_json(tmp_path):
    table = (
        "\ufeffVideo;Question;Options;Answer;Query interval\r\n a.mp4 ;What barks?;1|2|3;2;0:05, 1:02.5\r\n"
    )
    (tmp_path / "q.csv").write_bytes(table.encode())
    (question,) = read(tmp_path / "q.csv")
    assert [question] == read(tmp_path / "q.json", row(options=["1", "2", "3"], query_interval=[5, 62.5]))
    assert question.answers == ("B",)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"video": ""}, "no clip"),
        ({"video": ["a.mp4", "b.mp4"]}, "is a list"),
        ({"answer": ""}, "no answer"),
        ({"options": PETS, "answer": "A fox"}, "not a letter"),
        ({"options": ["1", "2", "3"], "answer": 2}, "Give the letter"),
        ({"query_interval": [5, 2]}, "query_interval"),
        ({"query_interval": "soon"}, "query_interval"),
        ({"question": "<A> or <B>?", "templ_values": '["one"]'}, "templ_values"),
    ],
)
def test_a_bad_row_is_named(tmp_path, fields, cause):
    with pytest.raises(InputError, match=rf"q\.json, row 1: .*{cause}"):
        read(tmp_path / "q.json", row(**fields))


def test_no_clip_is_in_two_splits(tmp_path):
    rows = [row(video=f"{number % 60}.mp4", question=f"Q{number}?")[0] for number in range(240)]
    train, test = (read(tmp_path / "q.json", rows, split) for split in ("train", "test"))
    assert {question.media for question in train}.isdisjoint(question.media for question in test)


def test_the_digest_follows_the_clip(tmp_path):
    digests = set()
    for name, fields in enumerate(
        [{}, {"video": "b.mp4"}, {"query_interval": [1, 2]}, {"query_interval": [0, 0]}]
    ):
        read(tmp_path / f"{name}.json", row(id="x", **fields))
        digests.add(load_questions(tmp_path / f"{name}.json", None, "video").digest)
    assert len(digests) == 3
