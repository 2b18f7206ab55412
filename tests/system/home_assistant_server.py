"""Runs Home Assistant's core with MQTT and automations, under the Python of its own venv.

Usage: home_assistant_server.py CONFIG_DIRECTORY BROKER_PORT NODE_ID AREA (which may be empty)

It opens no port. Each line of standard input is a JSON array of the name of a method of `Commands`
and its arguments. The method's result is printed as one line of JSON.
"""

import asyncio
import json
import logging
import sys
from logging.handlers import BufferingHandler
from pathlib import Path
from types import MappingProxyType

from homeassistant import bootstrap, config_entries, core, loader
from homeassistant.helpers import area_registry, device_registry, entity_registry
from homeassistant.setup import async_setup_component


class Commands:
    """What a check can ask of Home Assistant."""

    def __init__(self, hass):
        self._hass = hass
        self._states_by_entity_id = {}
        self._notifications = []
        self._log = BufferingHandler(capacity=100_000)
        self._log.setLevel(logging.WARNING)
        logging.getLogger().addHandler(self._log)
        hass.bus.async_listen("state_changed", self._record_state)
        hass.bus.async_listen("call_service", self._record_notification)

    @core.callback
    def _record_state(self, event):
        if state := event.data["new_state"]:
            self._states_by_entity_id.setdefault(state.entity_id, []).append(state.state)

    @core.callback
    def _record_notification(self, event):
        if event.data["domain"] == "persistent_notification":
            self._notifications.append(event.data["service_data"]["message"])

    async def find_entity_id(self, unique_id):
        entries = entity_registry.async_get(self._hass).entities.values()
        return next((entry.entity_id for entry in entries if entry.unique_id == unique_id), None)

    async def get_state_history(self, entity_id):
        return self._states_by_entity_id.get(entity_id, [])

    async def get_attribute(self, entity_id, name):
        return self._hass.states.get(entity_id).attributes.get(name)

    async def get_notifications(self):
        return self._notifications

    async def get_log_messages(self):
        return [f"{record.name}: {self._log.format(record)}" for record in self._log.buffer]

    async def call_service(self, domain, service, data):
        await self._hass.services.async_call(domain, service, data, blocking=True)

    async def add_automation(self, automation):
        config_path = Path(self._hass.config.path("configuration.yaml"))
        config_path.write_text(json.dumps({"automation": [automation]}))
        await self.call_service("automation", "reload", {})
        return self._hass.states.async_entity_ids("automation")


def create_device_in_area(hass, entry, node_id, area_name):
    """Put the listener's device in an area before its entities exist, which changes their IDs."""
    devices = device_registry.async_get(hass)
    device = devices.async_get_or_create(
        config_entry_id=entry.entry_id, identifiers={("mqtt", node_id)}
    )
    area = area_registry.async_get(hass).async_create(area_name)
    devices.async_update_device(device.id, area_id=area.id)


async def start_home_assistant(config_directory, broker_port):
    """Return a running Home Assistant and its MQTT config entry."""
    hass = core.HomeAssistant(config_directory)
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    # Marking these as loaded keeps Home Assistant from starting its web server.
    hass.config.components.update({"http", "file_upload", "websocket_api"})
    for domain in ("homeassistant", "persistent_notification", "automation"):
        assert await async_setup_component(hass, domain, {}), domain
    await hass.async_start()
    entry = config_entries.ConfigEntry(
        domain="mqtt",
        title="broker",
        data={"broker": "127.0.0.1", "port": broker_port, "protocol": "5"},
        options={},
        version=2,
        minor_version=1,
        source="user",
        unique_id=None,
        discovery_keys=MappingProxyType({}),
        subentries_data=(),
    )
    await hass.config_entries.async_add(entry)
    assert entry.state is config_entries.ConfigEntryState.LOADED
    return hass, entry


async def serve_commands(config_directory, broker_port, node_id, area_name):
    hass, entry = await start_home_assistant(config_directory, int(broker_port))
    if area_name:
        create_device_in_area(hass, entry, node_id, area_name)
    commands = Commands(hass)
    while line := await asyncio.to_thread(sys.stdin.readline):
        name, *arguments = json.loads(line)
        print(json.dumps(await getattr(commands, name)(*arguments)), flush=True)
    await hass.async_stop()


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    asyncio.run(serve_commands(*sys.argv[1:]))
