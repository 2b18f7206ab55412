"""The `edge-asc quantize` command."""

from pathlib import Path

import click

from edge_asc.cli.shared_options import PATH, force_option

_EXAMPLES = """\b
Example:
  edge-asc quantize runs/home -o home.tflite
"""


@click.command("quantize", epilog=_EXAMPLES)
@click.argument("run_path", metavar="RUN", type=PATH)
@click.option(
    "-o",
    "--output",
    "output_path",
    type=PATH,
    metavar="FILE",
    help="Write the int8 model to this .tflite file.  [default: RUN/model.tflite]",
)
@click.option(
    "--max-loss",
    "max_loss_points",
    type=click.FloatRange(0, 100),
    metavar="POINTS",
    help="Fail, and write nothing, if the int8 model is worse than the float model by more than "
    "POINTS on any of three measures. For the scenes, it is percentage points of accuracy. For "
    "each sound, it is 100 times the mean squared error of its probability. For the embedding, it "
    "is 40 times the cosine distance, so 2 points is a cosine similarity of 0.95.  "
    "[default: 2, or two validation clips if that is more]",
)
@click.option(
    "--dataset",
    "dataset_path",
    type=PATH,
    help="Read the run's held-out clips from this path, if the dataset has moved since training.  "
    "[default: the path that the run recorded]",
)
@click.option(
    "--no-validation",
    is_flag=True,
    help="Do not read the dataset. Instead of accuracy on held-out clips, report how often the two "
    "models agree on the training segments that are saved in RUN.",
)
@force_option
def command(
    run_path: Path,
    output_path: Path | None,
    max_loss_points: float | None,
    dataset_path: Path | None,
    no_validation: bool,
    force: bool,
) -> None:
    """Convert a trained float model to int8 for the Pi.

    RUN is the directory that edge-asc train wrote. The int8 model is compared with the float
    model, and is written only if its loss is within --max-loss.
    """
    from edge_asc.cli.process import mute_native_messages
    from edge_asc.quantization.report import format_report
    from edge_asc.quantization.run import quantize_run
    from edge_asc.runs import RunDirectory
    from edge_asc.utils.outputs import OutputFile

    mute_native_messages()
    output_file = OutputFile(output_path or RunDirectory(run_path).int8_model, "int8 model", force)
    with output_file.guard_write() as path:
        report = quantize_run(
            run_path,
            path,
            max_loss=max_loss_points,
            dataset=dataset_path,
            validate=not no_validation,
        )
    click.echo(format_report(report))
