"""Planning a run: the split, protection against leaks, and `--dry-run`."""

import re
import shutil

import pytest
from click.testing import CliRunner

from edge_asc import train
from edge_asc.audio.files import read_audio
from edge_asc.cli.train import command
from edge_asc.datasets.loading import load_dataset
from edge_asc.utils.errors import EdgeAscError
from tests.support.datasets import write_file, write_table
from tests.support.scenes import SCENES, generate_scene, write_scene_dataset
from tests.support.signals import write_wav
from tests.support.tiny_recipe import TINY_OPTIONS, create_tiny_plan


@pytest.fixture
def dataset_path(tmp_path):
    return write_scene_dataset(tmp_path / "scenes", seconds=3)


def invoke_dry_run(*arguments):
    arguments = [str(argument) for argument in (*arguments, "--dry-run", *TINY_OPTIONS)]
    return CliRunner().invoke(command, arguments, catch_exceptions=False).stdout


def write_quieter_copy(source_path, copy_path, sample_count=None):
    samples, _ = read_audio(source_path)
    write_wav(copy_path, samples[:sample_count, 0] / 3)


@pytest.mark.parametrize(
    ("option", "parameter", "attribute"),
    [("--also", "extra_clips", "extra"), ("--sounds", "sound_clips", "sound_clips")],
)
def test_plan_drops_copies_of_held_out_clips_and_keeps_clips_that_share_only_a_name(
    dataset_path, tmp_path, option, parameter, attribute, caplog
):
    copied, attenuated, same_name = create_tiny_plan(dataset_path).validation
    first_path = tmp_path / "first"
    second_path = tmp_path / "second"
    write_file(first_path / copied.label / "walk_0_3.wav", copied.path.read_bytes())
    write_wav(first_path / copied.label / "walk_3_6.wav", generate_scene(copied.label, 3, 40))
    write_quieter_copy(attenuated.path, first_path / attenuated.label / "b.wav", 40_000)
    other_audio = generate_scene(attenuated.label, 3, 42)
    expected_paths = [
        write_wav(first_path / same_name.display_name, generate_scene(same_name.label, 3, 41)),
        write_wav(second_path / attenuated.label / "b.wav", other_audio),
    ]
    clips = load_dataset(first_path).clips + load_dataset(second_path).clips

    plan = create_tiny_plan(dataset_path, **{parameter: clips})

    assert [clip.path for clip in getattr(plan, attribute)] == expected_paths
    assert f"{option}: left out clips of recordings that are held out" in caplog.text


def test_plan_drops_extra_clips_from_held_out_official_location(tmp_path):
    def write_official_clips(directory, segment_id):
        for location_id, scene in enumerate(SCENES[:2] * 2):
            path = directory / scene / f"{scene}-lyon-{location_id}-{segment_id}-a.wav"
            write_wav(path, generate_scene(scene, 3, 10 * segment_id + location_id))
        return directory

    extra_clips = load_dataset(write_official_clips(tmp_path / "also", 2)).clips
    plan = create_tiny_plan(write_official_clips(tmp_path / "main", 1), extra_clips=extra_clips)
    assert {clip.recording for clip in plan.extra} == {clip.recording for clip in plan.train}


def test_dry_run_prints_the_split_that_training_uses_and_skips_empty_files(dataset_path, caplog):
    shutil.copy(dataset_path / "ticks/dawn.wav", dataset_path / "ticks/again.wav")
    write_file(dataset_path / "ticks/stub.wav", b"")
    plan = create_tiny_plan(dataset_path)
    output = invoke_dry_run(dataset_path)
    assert re.search(rf"^clips +{len(plan.train)} +{len(plan.validation)}$", output, re.MULTILINE)
    assert len(plan.train) + len(plan.validation) == 13
    assert "ticks/stub.wav" in caplog.text
    assert "Joined as one recording: ticks/again.wav, ticks/dawn.wav" in output


def test_plan_warns_about_clip_shorter_than_segment(dataset_path, caplog):
    write_wav(dataset_path / "ticks/blip.wav", generate_scene("ticks", 1))
    create_tiny_plan(dataset_path)
    assert re.search("Shorter than a segment.*: ticks/blip.wav$", caplog.text, re.MULTILINE)


def test_dry_run_raises_same_errors_as_training(dataset_path, tmp_path):
    with pytest.raises(EdgeAscError, match="clips need 2 s"):
        invoke_dry_run(write_scene_dataset(tmp_path / "short", seconds=1))
    with pytest.raises(EdgeAscError, match="not a directory of impulse responses"):
        invoke_dry_run(dataset_path, "--set", "responses=nowhere")
    with pytest.raises(EdgeAscError, match="is not a run"):
        invoke_dry_run(dataset_path, "-o", dataset_path)
    fold_directory = dataset_path / "evaluation_setup"
    write_table(fold_directory / "fold1_train.txt", ("chirps/dawn.wav",), ("rumble/dawn.wav",))
    write_table(fold_directory / "fold1_test.txt", ("ticks/dawn.wav",))
    with pytest.raises(EdgeAscError, match="no training clip of ticks"):
        invoke_dry_run(dataset_path, "--fold", 1)


def test_dry_run_plans_from_tables_only_if_all_audio_is_missing(tmp_path):
    write_table(tmp_path / "meta.csv", ("a.wav", "bus"), ("b.wav", "park"))
    assert "from the tables alone" in invoke_dry_run(tmp_path)
    write_wav(tmp_path / "a.wav", generate_scene("ticks", 3))
    with pytest.raises(EdgeAscError, match=r"missing: b\.wav"):
        invoke_dry_run(tmp_path)


def test_plan_keeps_spans_of_one_recording_together_and_reports_no_validation(tmp_path):
    write_wav(tmp_path / "day.wav", generate_scene("ticks", 12))
    write_file(tmp_path / "day.txt", "0\t3\tbus\n3\t6\tpark\n6\t9\tbus\n9\t12\tpark\n")
    assert len(create_tiny_plan(tmp_path).train) == 4
    output = invoke_dry_run(tmp_path)
    assert "Not validated, as a recording and its spans are never split: bus" in output


def test_plan_keeps_renamed_quieter_copy_in_same_split_as_original(dataset_path):
    for path in list(dataset_path.glob("ticks/*.wav")):
        write_quieter_copy(path, path.with_stem(path.stem[::-1]), 40_000)
    for seed in range(3):
        validation = create_tiny_plan(dataset_path, seed=seed).validation
        names = {clip.path.stem for clip in validation if clip.label == "ticks"}
        assert names
        assert names == {name[::-1] for name in names}


def test_plan_drops_training_copy_of_fold_test_clip(dataset_path, caplog):
    write_quieter_copy(dataset_path / "ticks/night.wav", dataset_path / "ticks/copy.wav")
    rows = [(f"{scene}/dawn.wav",) for scene in SCENES]
    write_table(dataset_path / "evaluation_setup/fold1_train.txt", *rows, ("ticks/copy.wav",))
    write_table(dataset_path / "evaluation_setup/fold1_test.txt", ("ticks/night.wav",))
    plan = create_tiny_plan(dataset_path, fold=1)
    assert [clip.path.name for clip in plan.train] == ["dawn.wav"] * 3
    assert "copy among the test clips: ticks/copy.wav" in caplog.text


def write_fold(dataset_path, number=1):
    for part, stems in (("train", ("dawn", "noon", "dusk")), ("evaluate", ("night",))):
        rows = [(f"{scene}/{stem}.wav", scene) for scene in SCENES for stem in stems]
        write_table(dataset_path / f"evaluation_setup/fold{number}_{part}.csv", *rows)


def write_split(path, stem):
    return write_table(path, ("filename",), *((f"{scene}/{stem}.wav",) for scene in SCENES))


def test_split_table_limits_training_implies_the_only_fold_and_loads_no_other_clip(
    dataset_path, tmp_path
):
    write_fold(dataset_path)
    write_file(dataset_path / "ticks/dusk.wav", "This file is unreadable, and is in no split.")
    plan = create_tiny_plan(dataset_path, split_table=write_split(tmp_path / "split5.csv", "noon"))
    assert [clip.path.stem for clip in plan.train] == ["noon"] * 3
    assert [clip.path.stem for clip in plan.held_out_clips] == ["night"] * 3


def test_split_table_is_rejected_if_missing_in_the_test_set_or_of_an_ambiguous_fold(
    dataset_path, tmp_path
):
    write_fold(dataset_path)
    with pytest.raises(EdgeAscError, match="is not a file"):
        invoke_dry_run(dataset_path, "--split", tmp_path / "split.csv")
    with pytest.raises(EdgeAscError, match=r"fold 1 does not train on \(chirps/night\.wav"):
        invoke_dry_run(dataset_path, "--split", write_split(tmp_path / "split.csv", "night"))
    write_fold(dataset_path, 2)
    options = ["--split", write_split(tmp_path / "split.csv", "dawn")]
    with pytest.raises(EdgeAscError, match=r"has 2 folds.*--fold 1"):
        invoke_dry_run(dataset_path, *options)
    output = invoke_dry_run(dataset_path, *options, "--fold", 1)
    assert re.search(r"^clips +3 +3$", output, re.MULTILINE)


@pytest.mark.parametrize("seconds", [0.35, 1, 1.5])
def test_remedy_for_short_clips_gives_a_valid_plan(tmp_path, seconds):
    dataset_path = write_scene_dataset(tmp_path, seconds=seconds)
    with pytest.raises(EdgeAscError, match="clips need 2 s") as error:
        invoke_dry_run(dataset_path)
    options = re.fullmatch(r"add (--set \S+), or give longer clips", error.value.remedy)[1].split()
    assert "DCASE: within" in invoke_dry_run(dataset_path, *options)


def test_remedy_for_short_clips_suggests_omitting_from_or_giving_longer_clips(tmp_path):
    with pytest.raises(EdgeAscError, match=r"leave out --from.*segment_frames=50,"):
        train(write_scene_dataset(tmp_path / "short", seconds=1), from_run="bundled", dry_run=True)
    with pytest.raises(EdgeAscError, match=r"; give longer ones$"):
        invoke_dry_run(write_scene_dataset(tmp_path / "shorter", seconds=0.2))
