import gzip
import io

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from envs.common.tables import Table
from envs.errors import UserError
from envs.trials.labels import format_row, read_labels

HEADER = "frame_id,episode_id,score,duration(ms),unclipped_reward,action,gaze_positions\n"
ROWS = [
    "RZ_7_1,0,0,50,0,3,10.5,20.25,-4,300",
    "RZ_7_2,null,null,null,null,null,null",
    "RZ_7_3,0,20,51,20,17,1,2",
    "RZ_7_4,1,0,49,0,0,null",
]
CLEAN = HEADER + "\n".join(ROWS) + "\n"


class InMemory:
    def __init__(self, text):
        self.data = text.encode() if isinstance(text, str) else text

    def __str__(self):
        return "t.txt"

    def is_file(self):
        return True

    def open(self, mode):
        return io.BytesIO(self.data)


def parse_labels(text):
    return read_labels(InMemory(text))


def contents(labels):
    columns = labels.episode_id, labels.score, labels.duration_ms, labels.reward, labels.action
    return repr([array.tolist() for array in (*columns, labels.samples, labels.offsets)])


def test_values_nulls_and_episodes():
    labels = parse_labels(CLEAN)
    assert labels.gaze(0).tolist() == [[10.5, 20.25], [-4, 300]]
    assert labels.offsets.tolist() == [0, 2, 2, 3, 3]
    assert labels.held_actions().tolist() == [3, 3, 17, 0]
    assert labels.episode_starts().tolist() == [0, 3]


def test_without_episode_ids_a_wiped_score_starts_a_game():
    text = HEADER + "".join(
        f"A_{i + 1},null,{score},50,0,0,null\n" for i, score in enumerate([0, 10, "null", 30, 0, 5])
    )
    assert parse_labels(text).episode_starts().tolist() == [0, 4]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ", "),
        CLEAN.upper(),
        "q" + CLEAN,
        CLEAN.replace(",1,2\n", ",0,0,1,2,-1,-1\n"),
        gzip.compress(CLEAN.encode(), mtime=0),
        *(("Übung 1, März\n" + CLEAN).encode(code) for code in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")),
        "Session 3, pilot\n\n" + CLEAN.replace("\n", "\n,,,\n\n"),
        CLEAN.replace("\n", ",,,,\n"),
        HEADER + "\n".join(reversed(ROWS)),
        CLEAN.replace("RZ_7_2,null,null,null,null,null,null", "null"),
        CLEAN.replace("RZ_7_3", '"RZ_7_3"'),
    ],
)
def test_files_as_people_save_them_read_the_same(text):
    assert contents(parse_labels(text)) == contents(parse_labels(CLEAN))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        (HEADER, "no frames"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-20], "is cut"),
        (b"PK\3\4\x14\0\6\0\x08\0\0\0!\0b\xee\x9dh^\1\0\0\x90\4\0", "is not text"),
        (CLEAN.replace(",17,", ",18,"), "line 4, has the action 18"),
        (CLEAN.replace(",1,2\n", ",1\n"), "line 4, has an x without a y"),
        (CLEAN.replace("RZ_7_4", "RZ_7_5"), "no row for frame 4"),
        (CLEAN.replace("RZ_7_4", "RZ_7_3"), "repeats frame 3"),
        (CLEAN.replace("RZ_7_4", "RZ_8_4"), "frame id"),
        (CLEAN.replace("10.5", "ten"), "'ten'"),
        (CLEAN[:-12], "may be cut"),
    ],
)
def test_bad_files_name_the_cause(text, message):
    with pytest.raises(UserError, match=f"t.txt.*{message}"):
        parse_labels(text)


@pytest.mark.parametrize(("separator", "mark"), ["\t,", ";."])
def test_a_mark_that_may_be_thousands_is_read_only_if_the_file_settles_it(separator, mark):
    def first_column(y):
        table = Table(InMemory(f"x{separator}y\n1{mark}234{separator}{y}\n"), ["x", "y"])
        return [table.number(row, "x") for row in table]

    assert first_column(f"2{mark}5") == [1.234]
    with pytest.raises(UserError, match="decimal or thousands"):
        first_column("2")


@pytest.mark.parametrize("padding", [0, 301])
@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("Straße", "cp1252"),
        ("µs", "cp1252"),
        ("é", "utf-8"),
        ("👩‍🔧 ✅", "utf-8"),
        ("дорога", "utf-16"),
        ("a", "utf-16-le"),
    ],
)
def test_names_survive_their_encoding(name, encoding, padding):
    table = Table(InMemory((f"clip,x\n{name},1\n" + "a,2.5\n" * padding).encode(encoding)), ["clip"])
    assert next(iter(table)) == [name, "1"]


hundredths = st.integers(-50_000, 50_000).filter(lambda n: n % 100).map(lambda n: n / 100)
maybe = st.one_of(st.just(np.nan), st.integers(0, 17).map(float))


@given(
    st.lists(st.tuples(st.tuples(*[maybe] * 5), st.lists(st.tuples(hundredths, hundredths), max_size=4)), min_size=1)
)
def test_what_is_written_reads_back(rows):
    text = HEADER + "".join(format_row(f"A_{i + 1}", values, np.array(gaze)) for i, (values, gaze) in enumerate(rows))
    labels = parse_labels(text)
    np.testing.assert_array_equal(labels.action, [values[4] for values, _ in rows])
    assert [list(map(tuple, labels.gaze(i))) for i in range(len(rows))] == [gaze for _, gaze in rows]


@given(st.integers(0, len(CLEAN)), st.integers(0, 12), st.text('0123456789,;."\n\r\t\0_-enul∞٣ ', max_size=12))
@example(len(HEADER), 6, "RZ_7_٣")
@example(len(HEADER) + 17, 4, "1e999")
def test_any_damage_gives_sound_labels_or_a_clear_error(at, length, junk):
    try:
        labels = parse_labels(CLEAN[:at] + junk + CLEAN[at + length :])
    except UserError as error:
        assert "t.txt" in str(error)
    else:
        assert np.isfinite(labels.samples).all() and set(labels.held_actions()) <= set(range(18))
