"""The `edge-asc calibrate` command."""

from pathlib import Path

import click

from edge_asc.cli.shared_options import PATH, file_option, force_option
from edge_asc.utils.errors import EdgeAscError, prefix_errors
from edge_asc.utils.outputs import OutputFile
from edge_asc.utils.text import escape_unprintable

_EXAMPLES = """\b
Example:
  edge-asc calibrate phone.wav pi.wav -o microphone.json
"""


@click.command("calibrate", epilog=_EXAMPLES)
@click.argument("reference", type=PATH)
@click.argument("other", type=PATH)
@file_option(
    "-o",
    "--output",
    required=True,
    help="Write the correction to this .json file, which listen and classify take as --correction.",
)
@click.option(
    "--channel",
    type=click.IntRange(min=0),
    metavar="N",
    help="Use only audio channel N of OTHER, counting from 0. Give the same channel as you will "
    "give to listen.  [default: the average of the channels that carry a signal]",
)
@force_option
def command(reference: Path, other: Path, output: Path, channel: int | None, force: bool) -> None:
    """Compute a correction for a microphone's response.

    REFERENCE and OTHER are simultaneous recordings from two microphones. The correction makes the
    microphone of OTHER, which you will listen with, sound like the microphone of REFERENCE.
    """
    from edge_asc.audio.files import open_audio
    from edge_asc.correction.curve import write_correction
    from edge_asc.correction.estimation import compute_spectrogram, estimate_correction

    if output.suffix.lower() != ".json":
        raise EdgeAscError(f"cannot write a correction to {output}", "end its name in .json")
    output_file = OutputFile(output, "correction", force, inputs=[reference, other])
    with open_audio(reference) as audio, prefix_errors(reference):
        reference_spectrogram = compute_spectrogram(audio.iterate_blocks(), audio.rate, None)
    with open_audio(other) as audio, prefix_errors(other):
        other_spectrogram = compute_spectrogram(audio.iterate_blocks(), audio.rate, channel)
    estimate = estimate_correction(reference_spectrogram, other_spectrogram)
    with output_file.guard_write() as path:
        write_correction(path, estimate.correction)
    low_hz, high_hz = estimate.passband_hz
    click.echo(
        f"Compared {estimate.seconds:.0f} s. Gain {estimate.level_db:+.1f} dB; "
        f"response corrected in full from {low_hz:,.0f} to {high_hz:,.0f} Hz.\n"
        f"Wrote {escape_unprintable(output)}; give it to listen or classify as --correction."
    )
