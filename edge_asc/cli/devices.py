"""The `edge-asc devices` command."""

import json

import click

from edge_asc.cli.process import manage_audio_process
from edge_asc.utils.text import escape_unprintable

_EXAMPLES = """\b
Example:
  edge-asc devices
"""


@click.command("devices", epilog=_EXAMPLES)
@click.option(
    "--json",
    "as_json",
    is_flag=True,
    help="Print a JSON list, with each microphone's name, sample rate and number of channels.",
)
def command(as_json: bool) -> None:
    """List the available microphones.

    A star marks the default microphone, which edge-asc listen uses unless --device names another.
    """
    with manage_audio_process():
        from edge_asc.audio.sources.devices import (
            MicrophoneUnavailableError,
            add_likely_remedy,
            choose_device,
            get_service_hint,
        )
        from edge_asc.audio.sources.portaudio import (
            BackgroundCall,
            find_capture_format,
            scan_input_devices,
        )

        try:
            devices = BackgroundCall(scan_input_devices).result()
            default_device = choose_device(devices, None)
        except MicrophoneUnavailableError as error:
            raise add_likely_remedy(error) from error
        streams = BackgroundCall(
            lambda: [find_capture_format(device) for device in devices]
        ).result()
        default_flags = [device == default_device for device in devices]
        if as_json:
            records = [
                {
                    "name": stream.name,
                    "rate": stream.rate,
                    "channels": stream.channels,
                    "default": is_default,
                }
                for stream, is_default in zip(streams, default_flags, strict=True)
            ]
            click.echo(json.dumps(records))
        else:
            for stream, is_default in zip(streams, default_flags, strict=True):
                click.echo(f"{'*' if is_default else ' '} {escape_unprintable(stream)}")
        service_hint = get_service_hint()
        if service_hint:
            click.echo(f"A microphone in use is not listed, and {service_hint}", err=True)
