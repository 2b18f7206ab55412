"""The `edge-asc listen` command."""

import click

from edge_asc.cli import shared_options
from edge_asc.cli.config_option import config_option, resolve_settings
from edge_asc.cli.process import manage_audio_process, restart_process
from edge_asc.cli.shared_options import file_option
from edge_asc.config.schema import CONFIG_KEYS

_EXAMPLES = """\b
Examples:
  edge-asc listen
  edge-asc listen --device usb --json
  edge-asc listen --changes --on-sound ./notify.sh
"""


@click.command("listen", epilog=_EXAMPLES)
@shared_options.microphone_options
@shared_options.input_option
@click.option(
    "--demo",
    is_flag=True,
    help="Listen to a short synthetic soundscape, to try the program without a microphone.",
)
@click.option(
    "--wait/--no-wait",
    help="If the microphone or the stream is unavailable at the start, wait for it instead of "
    "exiting with an error.  [default: no-wait]",
)
@shared_options.model_options
@shared_options.threshold_option
@click.option(
    "--smoothing/--no-smoothing",
    default=True,
    help="Smooth the scene over time, so that speech or music does not change it. Without "
    "smoothing, report the most probable scene of the last ten seconds.  [default: smoothing]",
)
@file_option(
    "--learn",
    help="Listen with the model in FILE, and store in it the places (scenes of your own) and "
    "sounds that you teach with edge-asc label. If FILE does not exist, it is created from --model "
    "or the bundled model.",
)
@click.option("--once", is_flag=True, help="Listen for ten seconds, print one decision and exit.")
@click.option(
    "--every",
    type=CONFIG_KEYS["every"].type,
    metavar="SECONDS",
    help="Listen for ten seconds once every SECONDS, and release the microphone in between.",
)
@click.option(
    "--json/--no-json",
    help="Print each decision as one line of JSON instead of text.  [default: no-json]",
)
@click.option(
    "--changes/--no-changes",
    help="Print a line only when the scene or its group (indoor, outdoor or vehicle) changes, or "
    "a sound starts or ends.  [default: no-changes]",
)
@click.option(
    "--on-change",
    metavar="COMMAND",
    help="Run COMMAND, without a shell, whenever the scene or its group changes. It receives "
    "them in the environment variables EDGE_ASC_SCENE and EDGE_ASC_GROUP.",
)
@click.option(
    "--on-sound",
    metavar="COMMAND",
    help="Run COMMAND, without a shell, whenever a sound starts or ends. It receives the "
    "environment variables EDGE_ASC_SOUND (the name), EDGE_ASC_STATE (on or off) and, for off, "
    "EDGE_ASC_REASON: ended if the sound has ended, gap if the audio was interrupted, or stopped "
    "if listening has stopped.",
)
@file_option(
    "--log", help="Append the scenes and sounds to FILE, which edge-asc history summarises."
)
@click.option(
    "--mqtt",
    metavar="URL",
    help="Publish decisions for Home Assistant to the MQTT broker at mqtt://[USER@]HOST[:PORT], "
    "or mqtts:// for TLS. Put the password in the environment variable EDGE_ASC_MQTT_PASSWORD or "
    "in the config key mqtt_password.",
)
@click.option(
    "--mqtt-name",
    metavar="NAME",
    help="Show this listener in Home Assistant as a device called NAME.  [default: the host name]",
)
@file_option(
    "--mqtt-ca",
    help="Verify the MQTT broker's TLS certificate against the certificate authority in this PEM "
    "file.  [default: the system's authorities]",
)
@config_option(
    help="Read settings from this TOML file, whose keys are the names of these options, as in "
    'device = "USB". Options on the command line override the file.'
)
@click.pass_context
def command(context: click.Context, /, **_options: object) -> None:
    """Report the scene and the sounds at a microphone, live.

    Every two seconds, listen decides which scene (kind of place) it is in and which sounds it
    hears. A terminal shows a live view, and a pipe receives one line for each decision. If the
    microphone is disconnected, listen waits for it. It never stores or sends audio.
    """
    with manage_audio_process():
        from edge_asc.audio.sources.portaudio import PortAudioHungError
        from edge_asc.listener.session import run_listener

        settings = resolve_settings(context)
        microphone = settings.source.create_microphone()
        try:
            run_listener(settings, microphone)
        except PortAudioHungError:
            must_fail = settings.schedule.once and not settings.source.wait
            if must_fail or not microphone.should_wait:
                raise
            click.echo("PortAudio is not responding; restarting the listener", err=True)
            restart_process(microphone.get_restart_environment())
