"""The `edge-asc export` command."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import click

from edge_asc.cli.shared_options import PATH, force_option
from edge_asc.utils.errors import EdgeAscError

_EXAMPLES = """\b
Examples:
  edge-asc export --for mediapipe -o scenes.tflite
  edge-asc export --for micro --model run/model.tflite -o firmware/model
"""


@click.command("export", epilog=_EXAMPLES)
@click.option(
    "--for",
    "target",
    type=click.Choice(["mediapipe", "micro"], case_sensitive=False),
    required=True,
    help="Choose the runtime: mediapipe for Android, iOS and browsers, or micro for "
    "microcontrollers with TensorFlow Lite Micro.",
)
@click.option(
    "--model",
    "model_paths",
    type=PATH,
    metavar="FILE",
    multiple=True,
    help="Export this int8 .tflite model, with any places and sounds that it was taught.  "
    "[default: the bundled model]",
)
@click.option(
    "-o",
    "--output",
    "output_path",
    type=PATH,
    required=True,
    help="Write the result here. This is a .tflite file for mediapipe, and a directory of models "
    "and C++ headers for micro.",
)
@force_option
def command(target: str, model_paths: tuple[Path, ...], output_path: Path, force: bool) -> None:
    """Export a model for phones, browsers or microcontrollers.

    The exported model includes feature extraction, so it accepts audio samples and returns the
    probability of each scene and sound. It is checked against the original before it is written.
    For a microcontroller, the flash and the RAM that it needs are printed.
    """
    from edge_asc.cli.process import mute_native_messages
    from edge_asc.export.mediapipe import build_mediapipe_model
    from edge_asc.export.micro import build_micro_export
    from edge_asc.model.container import BUNDLED_MODEL, read_model

    if len(model_paths) > 1:
        raise EdgeAscError(
            f"--model is given {len(model_paths)} times, but an ensemble cannot be exported",
            "export one model at a time, each with its own --output",
        )
    mute_native_messages()
    model_path = model_paths[0] if model_paths else BUNDLED_MODEL
    model = read_model(model_path)
    if target == "mediapipe":
        _write_export({output_path: build_mediapipe_model(model)}, model_path, force)
        return

    export = build_micro_export(model)
    content_by_path = {output_path / name: content for name, content in export.files.items()}
    _write_export(content_by_path, model_path, force)
    click.echo(f"Flash: {_format_size(export.flash_bytes)} for both graphs.")
    click.echo(
        f"RAM: {_format_size(export.ram_bytes)}, of which {_format_size(export.arena_bytes)} is "
        f"their shared arena and {_format_size(export.frame_buffer_bytes)} the frame buffer."
    )


def _write_export(
    content_by_path: Mapping[Path, bytes | str], model_path: Path, force: bool
) -> None:
    """Write all of the files or none of them, and print their sizes."""
    from edge_asc.utils.atomic import write_files_atomically
    from edge_asc.utils.outputs import OutputFile
    from edge_asc.utils.text import escape_unprintable

    with ExitStack() as stack:
        for path in content_by_path:
            stack.enter_context(OutputFile(path, "export", force, [model_path]).guard_write())
        write_files_atomically(content_by_path)
    for path, content in content_by_path.items():
        click.echo(f"Wrote {escape_unprintable(path)}: {_format_size(len(content))}.")


def _format_size(byte_count: int) -> str:
    return f"{byte_count / 1000:,.1f} KB"
