"""The directories in which the installed services keep their config files and their state."""

import os
from pathlib import Path

SYSTEM_CONFIG_DIRECTORY = Path("/etc/edge-asc")
# The systemd unit's StateDirectory, which is the only directory that a service may write to.
SYSTEM_STATE_DIRECTORY = Path("/var/lib/edge-asc")


def get_service_name(config_path: Path) -> str | None:
    """Return NAME if `config_path` configures the service edge-asc@NAME, and otherwise None."""
    if config_path.resolve().parent == SYSTEM_CONFIG_DIRECTORY / "sources":
        return config_path.stem
    return None


def get_state_directory(config_path: Path) -> Path:
    """Return the directory against which a config's relative `log` and `learn` are resolved.

    It is the config file's own directory, except for a system service, which cannot write there.
    """
    service_name = get_service_name(config_path)
    if service_name:
        return SYSTEM_STATE_DIRECTORY / service_name
    if config_path.resolve().parent == SYSTEM_CONFIG_DIRECTORY:
        return SYSTEM_STATE_DIRECTORY
    return config_path.parent


def get_user_config_path() -> Path:
    """Return the path of the config file of the current user's own service. It may not exist."""
    config_home = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    return Path(config_home) / "edge-asc" / "config.toml"


def list_system_config_paths() -> list[Path]:
    """Return the main system service's config path, which may not exist, then the others'."""
    named_paths = sorted(SYSTEM_CONFIG_DIRECTORY.glob("sources/*.toml"))
    return [SYSTEM_CONFIG_DIRECTORY / "config.toml", *named_paths]
