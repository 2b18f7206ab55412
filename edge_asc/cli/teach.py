"""The `teach` command, which enrolls custom scenes or sounds from recordings."""

from pathlib import Path
from typing import get_args

import click

from edge_asc.cli.shared_options import PATH, file_option, force_option
from edge_asc.enrollment.api import submit_request
from edge_asc.enrollment.requests import DatasetRequest, SoundKind

_EXAMPLES = """\b
Examples:
  edge-asc teach recordings -o mine.tflite
  edge-asc teach --sounds noises -o mine.tflite
"""


@click.command("teach", epilog=_EXAMPLES)
@click.argument("dataset_path", metavar="DIR", type=PATH)
@file_option(
    "-o",
    "--output",
    "output_path",
    required=True,
    help="Write the taught model to this file. It ends in .tflite, or in .onnx if --model does.",
)
@file_option(
    "--model",
    "base_model_path",
    help="Start from this model.  [default: the bundled model, or with --keep or --sounds the "
    "output file if it exists]",
)
@click.option(
    "--keep",
    "keep_scenes",
    is_flag=True,
    help="Keep the scenes and places that the starting model has, and add the new ones to them.",
)
@click.option(
    "--sounds",
    "as_sounds",
    is_flag=True,
    help="Teach sounds, such as a doorbell, instead of places. This implies --keep.",
)
@click.option(
    "--kind",
    "sound_kind",
    type=click.Choice(get_args(SoundKind)),
    help="Treat every sound in DIR as brief, like a doorbell, or as lasting, like a dishwasher. "
    "This implies --sounds.  [default: decided when each sound is first taught]",
)
@force_option
def command(
    dataset_path: Path,
    output_path: Path,
    base_model_path: Path | None,
    keep_scenes: bool,
    as_sounds: bool,
    sound_kind: SoundKind | None,
    force: bool,
) -> None:
    """Teach your own places or sounds from recordings.

    A place is a scene of your own, such as your kitchen. A lesson is one labelled example that the
    model stores, as features and never as audio.

    DIR has a subdirectory of recordings for each place or sound, as edge-asc record writes them.
    Without --keep, the result has only those places, and still detects the starting model's
    sounds. Give it to listen, classify or evaluate as --model. A listener that is already running
    on that file starts to use the new lessons.
    """
    from edge_asc.cli.process import mute_native_messages

    mute_native_messages()
    request = DatasetRequest(
        dataset_path=dataset_path,
        base_model_path=base_model_path,
        keep_scenes=keep_scenes,
        as_sounds=as_sounds or sound_kind is not None,
        force=force,
        sound_kind=sound_kind,
    )
    click.echo(submit_request(output_path, request))
