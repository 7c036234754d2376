import io
import random
import shutil
import struct
import tarfile
import zipfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cv2
import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import example, given
from hypothesis import strategies as st

from envs.errors import UserError
from envs.recording.writer import TrialWriter
from envs.trials.env import TrialEnv
from envs.trials.frames import Frames
from envs.trials.recognise import one_game
from envs.trials.search import find_trials, is_trial, open_trial
from envs.trials.sources import Source
from envs.trials.splits import for_scoring, split
from envs.trials.trial import Facts


@pytest.fixture(scope="module")
def members(trial_path):
    with tarfile.open(trial_path.with_suffix(".tar.bz2")) as archive:
        return [(info.name, archive.extractfile(info).read()) for info in archive]


def pack(path, members):
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


def repacked(trial_path, folder, members):
    folder.mkdir(exist_ok=True)
    pack(folder / f"{trial_path.stem}.tar", members)
    return Path(shutil.copy(trial_path, folder))


@pytest.mark.parametrize("layout", ["shuffled", "unpacked", "zip", "zip of folders"])
def test_every_layout_gives_the_same_trial(trial_path, members, tmp_path, layout):
    folder = tmp_path / "Seaquest" / "highscore"
    folder.mkdir(parents=True)
    repacked(trial_path, folder, random.Random(0).sample(members, len(members)))
    if layout in ("unpacked", "zip of folders"):
        (folder / f"{trial_path.stem}.tar").unlink()
        (folder / trial_path.stem).mkdir()
        for name, data in members:
            (folder / name).write_bytes(data)
    if "zip" in layout:
        shutil.make_archive(tmp_path / "seaquest", "zip", tmp_path / "Seaquest")
        shutil.rmtree(tmp_path / "Seaquest")
    (trial,) = find_trials(tmp_path, "ALE/Seaquest-v5")
    assert trial.facts.game == "seaquest"
    assert list(map(trial.read().frames.png, range(1, 601))) == [data for _, data in members]
    assert open_trial(trial.source.location) == trial


def test_a_trial_replays_as_an_environment(trial_path):
    check_env(gym.make("gazegym/Trial-v0", trial=str(trial_path)).unwrapped)
    env = TrialEnv(trial_path)
    seen = []
    for ending in ((True, False), (False, True)):
        seen.append(env.reset()[1])
        while not any((step := env.step(0))[2:4]):
            seen.append(step[4])
        seen.append(step[4])
        assert step[2:4] == ending
    assert [info["frame"] for info in seen] == list(range(600))
    assert [info["action"] for info in seen] == env.footage.labels.action.tolist()


def test_labels_that_do_not_match_their_frames(trial_path, members, tmp_path):
    cases = {
        "have no image": members[:-5],
        "no label row": [*members, (members[0][0].replace("_1.png", "_601.png"), members[0][1])],
        "labels are for": [(name.replace("/GG", "/XY"), data) for name, data in members],
        "two images": [*members, ("copy/" + members[0][0], members[0][1])],
    }
    for message, changed in cases.items():
        with pytest.raises(UserError, match=message):
            open_trial(repacked(trial_path, tmp_path, changed)).read()


def test_members_are_never_written_to_disk(trial_path, members, tmp_path):
    label = repacked(
        trial_path, tmp_path / "data", [*members, ("../escaped.txt", b"x"), (f"{tmp_path}/absolute", b"x")]
    )
    assert len(open_trial(label).read()) == 600
    assert len(list(tmp_path.rglob("*"))) == 3


def test_absurd_sizes_are_refused_from_their_headers(members, tmp_path):
    name, data = members[0]
    with pytest.raises(UserError, match="claims 60000×60000"):
        Frames(Source(pack(tmp_path / "a.tar", [(name, data[:16] + struct.pack(">II", 60000, 60000) + data[24:])])))
    for kind in (tarfile.REGTYPE, tarfile.GNUTYPE_LONGNAME):
        huge = tarfile.TarInfo(name)
        huge.size, huge.type = 7 << 30, kind
        (tmp_path / "b.tar").write_bytes(huge.tobuf())
        with pytest.raises(UserError, match=r"b\.tar.*limit"):
            Frames(Source(tmp_path / "b.tar"))


@given(st.floats(0, 1), st.binary(max_size=6), st.booleans(), st.sampled_from(["a.tar", "a.tar.gz"]))
def test_a_damaged_archive_gives_true_frames_or_a_clear_error(members, tmp_path, where, junk, cut, name):
    whole = Frames(Source(pack(tmp_path / name, members[:3])))
    data = (tmp_path / name).read_bytes().rstrip(b"\0")
    at = int(where * len(data))
    (tmp_path / name).write_bytes(data[:at] + junk + (b"" if cut else data[at + len(junk) :]))
    try:
        frames = Frames(Source(tmp_path / name))
        decoded = {number: frames.decode(number) for number in frames.numbers}
    except UserError as error:
        assert name in str(error)
    else:
        assert all(np.array_equal(image, whole.decode(number)) for number, image in decoded.items())


def test_a_cut_zip_is_named(trial_path, tmp_path):
    with zipfile.ZipFile(tmp_path / "seaquest.zip", "w") as archive:
        archive.write(trial_path, trial_path.name)
    (tmp_path / "seaquest.zip").write_bytes((tmp_path / "seaquest.zip").read_bytes()[:-30])
    with pytest.raises(UserError, match=r"seaquest\.zip is cut"):
        find_trials(tmp_path)


def test_data_of_another_game_is_refused_even_when_nothing_names_it(trial_path, members, tmp_path, monkeypatch):
    monkeypatch.setattr("envs.trials.recognise.ATARI_HEAD_GAMES", ("enduro", "seaquest"))
    with pytest.raises(UserError, match="holds seaquest, not breakout"):
        find_trials(trial_path, "breakout")
    anonymous = find_trials(repacked(trial_path, tmp_path, members))
    assert anonymous[0].facts.game is None and one_game(anonymous, "seaquest") == "seaquest"
    with pytest.raises(UserError, match="shows seaquest, not breakout"):
        one_game(anonymous, "breakout")


def resaved(trial_path, members, folder, name, suffix=".txt", edit=lambda text: text, encoding="utf-8"):
    """The trial's first 40 frames under another name."""
    folder.mkdir(parents=True, exist_ok=True)
    pack(folder / f"{name}.tar.gz", members[:40])
    (folder / (name + suffix)).write_text(edit("".join(trial_path.read_text().splitlines(True)[:41])), encoding)
    return folder / (name + suffix)


def corrected(text):
    return text.replace(",50,0,5,", ",50,0,4,")


def test_copies_are_known_by_their_content(trial_path, members, tmp_path, capsys):
    def repaint(data):
        return cv2.imencode(".png", cv2.imdecode(np.frombuffer(data, np.uint8), 1), [16, 9])[1].tobytes()

    resaved(trial_path, members, tmp_path, "1_a")
    repainted = [(name, repaint(data)) for name, data in members[:40]]
    resaved(trial_path, repainted, tmp_path / "Test", "copy", ".csv", lambda text: text.replace(",", ";"), "utf-16")
    resaved(trial_path, members, tmp_path, "2_fixed", edit=corrected)
    fixed, copy = find_trials(tmp_path)
    assert (copy.name, copy.part, fixed.part) == (
        "copy",
        "test",
        None,
    ) and "1_a.txt: it is a copy" in capsys.readouterr().err
    assert fixed.footage == copy.footage and fixed.content != copy.content
    assert open_trial(tmp_path / "Test").part is None
    assert replace(copy, facts=replace(copy.facts, continues="7")).fingerprint != copy.fingerprint


def test_corrected_labels_win_over_the_zip_that_they_came_from(trial_path, members, tmp_path, capsys):
    resaved(trial_path, members, tmp_path / "seaquest", "1_a")
    shutil.make_archive(tmp_path / "seaquest", "zip", tmp_path, "seaquest")
    assert find_trials(tmp_path)[0].source.member is None and not capsys.readouterr().err
    resaved(trial_path, members, tmp_path / "seaquest", "1_a", edit=corrected)
    assert set(open_trial(tmp_path).read_labels().action) == {4} and "labels differ" in capsys.readouterr().err
    resaved(trial_path, members, tmp_path / "seaquest", "1_a", ".csv")
    with pytest.raises(UserError, match="label the same frames differently"):
        find_trials(tmp_path)


def test_nothing_is_skipped_in_silence_and_other_files_do_no_harm(trial_path, members, tmp_path, capsys):
    resaved(trial_path, members, tmp_path, "1_a", ".TSV", lambda text: text.replace(",", "\t"), "utf-16")
    resaved(trial_path, members, tmp_path, "2_lost").unlink()
    (tmp_path / "07").mkdir()
    (tmp_path / "07" / "1.png").write_bytes(members[0][1])
    for name in ("notes.txt", "notes.json", "07.txt", "2_lost.csv", "1_a.json", "meta_data.csv"):
        (tmp_path / name).write_text("[1, 2]")
    assert [trial.name for trial in find_trials(tmp_path)] == ["1_a"]
    skipped = capsys.readouterr().err
    assert (
        "2_lost.tar.gz: there is no label" in skipped and "07: there is no label" in skipped and "notes" not in skipped
    )
    assert is_trial(tmp_path / "1_a.tar.gz") and not is_trial(tmp_path / "07")


def pointing(folder, members, points, pointer="eye tracker"):
    with TrialWriter(folder, Facts("seaquest", pointer=pointer)) as writer:
        for (_, png), point in zip(members, points):
            writer.add(png, (0, 0, 50, 0, 1), np.array([point]))
    return open_trial(writer.path)


def test_gaze_that_cannot_be_learned_from(members, tmp_path):
    path = np.linspace((60, 60), (90, 120), 30)
    with pytest.raises(UserError, match="runs from 0 to 1"):
        pointing(tmp_path / "shares", members, path / (160, 210)).read()
    eye, resting = pointing(tmp_path, members, path), pointing(tmp_path, members, path * 0 + 50, "mouse proxy")
    assert len(resting.read_labels().samples) == 30 and not resting.read().labels.offsets.any()
    assert one_game([eye, resting], None) == "seaquest"
    with pytest.raises(UserError, match="cannot be pooled"):
        one_game([eye, pointing(tmp_path, members, path, "mouse proxy")], None)


def handles(*continues, footage=None, parts=None):
    return [
        SimpleNamespace(
            id=str(i + 1),
            source=f"{i + 1}.txt",
            facts=Facts(continues=parent),
            footage=(footage or "abcdefghijklmnopqrstuvwxyz")[i],
            part=parts[i] if parts else None,
        )
        for i, parent in enumerate(continues)
    ]


def shares(frames, lengths):
    return [round(part.mean(), 2) for part in np.split(frames, np.cumsum(lengths)[:-1])]


def split_all(trials, lengths, share, **options):
    return split(trials, lengths, share, np.ones(sum(lengths), bool), **options)


def test_splits_keep_chains_together_then_fall_back_to_trials():
    lengths = [4000, 4000, 500, 500]
    by_chain = split_all(handles(None, None, "9", "3"), lengths, 0.1)
    assert (shares(by_chain.held_out, lengths), by_chain.by) == ([0, 0, 1, 1], "split by chain")
    by_trial = split_all(handles(None, "1"), [9000, 1000], 0.1)
    assert (shares(by_trial.held_out, [9000, 1000]), by_trial.by) == ([0, 1], "split by trial")


@given(st.lists(st.sampled_from([60, 300, 1500, 17_000]), min_size=1, max_size=12), st.floats(0.05, 0.5))
@example([60, 1500], 0.1)
@example([1500, 60], 0.1)
def test_about_the_share_asked_for_is_held_out_whatever_the_trials_lengths_and_order(lengths, share):
    trials = handles(*[None] * len(lengths))
    parts, backwards = split_all(trials, lengths, share), split_all(trials[::-1], lengths[::-1], share)
    assert parts.held_out.mean() == pytest.approx(share, rel=0.34, abs=0.01)
    assert not (parts.train & parts.held_out).any() and (sum(lengths) < 1000 or parts.train.mean() > 0.9 - 1.34 * share)
    assert shares(parts.held_out, lengths) == shares(backwards.held_out, lengths[::-1])[::-1]


@given(st.integers(1000, 40_000), st.floats(0.1, 0.5))
def test_blocks_hold_out_their_share_leave_gaps_and_are_the_same_in_every_copy(frames, share):
    parts = split_all(handles(None, None, footage="aa"), [frames] * 2, share)
    assert parts.held_out.mean() == pytest.approx(share, abs=0.01)
    near = np.convolve(parts.held_out.reshape(2, -1).any(axis=0), np.ones(57), "same") > 0
    assert parts.train.any() and not (near & parts.train.reshape(2, -1)).any()


def test_the_users_own_folders_decide_the_split():
    trials = handles(*[None] * 4, footage="abcc", parts=["training", "validation", "test", "training"])
    lengths = [1000] * 4
    training, study = (split_all(trials, lengths, 0.1, hold=hold) for hold in ("validation", "test"))
    assert (shares(training.train, lengths), shares(training.held_out, lengths)) == ([1, 0, 0, 0], [0, 1, 0, 0])
    assert (shares(study.train, lengths), shares(study.held_out, lengths)) == ([1, 1, 0, 0], [0, 0, 1, 1])
    assert for_scoring(trials) == trials[2:3] and for_scoring(trials[:2]) == trials[1:2]
    with pytest.raises(UserError, match="Add a training folder"):
        split_all(trials[1:3], lengths[1:3], 0.1)


def test_real_trials_have_their_documented_contents(real_data):
    trials = {trial.id: trial for trial in find_trials(real_data / "atari-head")}
    assert {key: (t.facts.game, t.facts.continues) for key, t in trials.items()} == {
        "54": ("seaquest", None),
        "118": ("ms_pacman", "89"),
        "593": ("ms_pacman", "118"),
    }
    labels = trials["593"].read_labels()
    assert len(labels) == 17_382 and len(labels.episode_starts()) == 2
    assert np.isnan(labels.action[6000:8500]).all() and labels.offsets[6000] == labels.offsets[8500]
