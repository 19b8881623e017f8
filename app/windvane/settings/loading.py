"""Load the settings from the environment and the TOML file, and reload the file when it changes.

A `WINDVANE_*` variable overrides the file that `WINDVANE_CONFIG` names, which overrides the default.
"""

import logging
import os
import threading
import time
import tomllib
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError
from pydantic_settings import EnvSettingsSource

from windvane.domain.errors import WindvaneError
from windvane.settings.schema import ENV_PREFIX, Settings, expand_home

logger = logging.getLogger(__name__)

CONFIG_VARIABLE = f"{ENV_PREFIX}CONFIG"
# An empty value in `.env` must neither move the database nor disable authentication.
UNSET_IF_EMPTY = (
    "data_dir",
    "api_keys",
    "flights_url",
    "flights_time_zone",
    "default_aircraft",
    "public_url",
    "heartbeat_url",
)
_FILE_ONLY_SETTINGS = ("airport", "aircraft", "alerts")
RELOADABLE_SETTINGS = (
    "airports",
    "airport",
    "aircraft",
    "alerts",
    "flights_url",
    "flights_time_zone",
    "default_aircraft",
    "public_url",
    "heartbeat_url",
)
# A file that was modified more recently than this may still be being written.
RELOAD_DEBOUNCE_S = 1.0


class SettingsError(WindvaneError):
    pass


def load_settings() -> Settings:
    """Build the settings from the environment and the settings file, if one is named."""
    path = get_settings_path()
    return parse_settings(read_settings_file(path) if path else "", path)


def get_settings_path() -> Path | None:
    return expand_home(Path(path)).absolute() if (path := os.environ.get(CONFIG_VARIABLE)) else None


def read_settings_file(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        advice = _describe_reading_user(path) if isinstance(error, PermissionError) else ""
        raise SettingsError(f"{CONFIG_VARIABLE}: cannot read {path}: {error.strerror}.{advice}") from None
    except UnicodeError:
        raise SettingsError(f"{CONFIG_VARIABLE}: {path} is not UTF-8 text: save it as UTF-8.") from None


def _describe_reading_user(path: Path) -> str:
    """Return advice that names the process's user, who must be able to read `path`."""
    if not hasattr(os, "geteuid"):
        return ""
    import pwd

    user = f"user id {(user_id := os.geteuid())}"
    with suppress(KeyError):
        user = f"{pwd.getpwuid(user_id).pw_name} ({user})"
    return (
        f" Windvane runs as {user}, who must be able to read the file and enter its directory: "
        f"for example, `chown {user_id} {path.name}`."
    )


def parse_settings(text: str, path: Path | None) -> Settings:
    """Build the settings from the environment and from `text`, the content of the file at `path`."""
    _check_variable_names()
    file_values = _parse_toml(text, path) if path else {}
    env_values = {
        name: value
        for name, value in EnvSettingsSource(Settings)().items()
        if value or name not in UNSET_IF_EMPTY
    }
    try:
        return Settings(**(file_values | env_values))
    except ValidationError as error:
        raise SettingsError(_format_validation_error(error, env_values, path)) from None


def _format_validation_error(error: ValidationError, env_values: dict[str, Any], path: Path | None) -> str:
    """Return one line with the variable or key of the first invalid value, and the cause."""
    details = error.errors()[0]
    name, location = str(details["loc"][0]), details["loc"]
    cause = details["msg"].removeprefix("Value error, ").rstrip(".")
    if details["type"] == "extra_forbidden":
        is_top_level = location[-1] in Settings.model_fields
        cause = "put it above the first [table]" if is_top_level else "there is no such setting"
    elif name == "airports" and isinstance(details["input"], dict):
        cause = "it is a list of codes, and an airport's table is like [airport.LPMA]"
    elif name == "alerts" and details["type"] == "tuple_type":
        cause = "each receiver is a table under [[alerts]], with two brackets"
    if name in env_values:
        return f"{ENV_PREFIX}{name.upper()}: {cause}."
    key = "".join(f" number {part + 1}" if isinstance(part, int) else f".{part}" for part in location)
    return f"{key[1:]} in {path}: {cause}."


def _parse_toml(text: str, path: Path) -> dict[str, Any]:
    """Parse `text`, and resolve a relative `flights_url` against the directory of `path`."""
    try:
        values = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{CONFIG_VARIABLE}: cannot read {path} as TOML: {error}.") from None
    if isinstance(location := values.get("flights_url"), str) and location and "://" not in location:
        values["flights_url"] = str(path.parent / expand_home(Path(location)))
    return values


def _check_variable_names() -> None:
    """Reject variables that nearly match a setting. Others pass: Compose and Kubernetes use the prefix."""
    names = ["CONFIG", *(name.upper() for name in Settings.model_fields if name not in _FILE_ONLY_SETTINGS)]
    for variable in os.environ:
        name = variable.removeprefix(ENV_PREFIX)
        if name != variable and name.lower() in ("aircraft", "alerts"):
            raise SettingsError(f"{variable} is not a setting: give {name.lower()} in the settings file.")
        if name != variable and name not in names and (matches := get_close_matches(name, names, 1, 0.8)):
            raise SettingsError(f"{variable} is not a setting: did you mean {ENV_PREFIX}{matches[0]}?")


_Signature = tuple[int, ...] | None
"""The `stat` fields that change with a file, `st_mtime_ns` first. None if the file is missing."""


class LiveSettings:
    """Settings that reload from their file. Each change replaces `current`, so `is` detects it."""

    _reload_lock = threading.Lock()  # on the class, so that instances can be pickled

    def __init__(self, settings: Settings, path: Path | None = None, text: str = "") -> None:
        self.current = settings
        self.airports = settings.list_served_airports()
        """The airports that `current` serves. A reload assigns this first."""
        self.reload_error: str | None = None
        """Why the latest version of the file was rejected."""
        self._path, self._text = path, text
        self._loaded_signature: _Signature = ()
        self._pending_signature: _Signature = ()
        self._pending_since_s = 0.0

    @classmethod
    def load(cls) -> Self:
        path = get_settings_path()
        text = read_settings_file(path) if path else ""
        return cls(parse_settings(text, path), path, text)

    def raise_if_emptied(self) -> None:
        """Reject an empty file that had content at an earlier start, as a power cut after a save can leave.

        Call it at startup, once `data_dir` exists.
        """
        marker_path = self.current.data_dir / "had-a-settings-file"
        if self._text.strip():
            marker_path.touch()
        elif self._path and marker_path.exists():
            raise SettingsError(f"{self._path} has been emptied. To use the defaults, put a # comment in it.")

    def refresh(self) -> bool:
        """Reload the file if one `stat` shows a change. Return whether the settings or the error changed."""
        if not self._path or _read_signature(self._path) == self._loaded_signature:
            return False
        with self._reload_lock:
            old_settings, old_error = self.current, self.reload_error
            signature = _read_signature(self._path)
            if signature != self._loaded_signature and self._is_stable(signature):
                self._reload(self._path, signature)
            return self.current is not old_settings or self.reload_error != old_error

    def _is_stable(self, signature: _Signature) -> bool:
        """Return whether the file has been unchanged for `RELOAD_DEBOUNCE_S`."""
        if signature != self._pending_signature:
            self._pending_signature, self._pending_since_s = signature, time.monotonic()
        age_s = time.time() - signature[0] / 1e9 if signature else 0
        # The mtime may come from another host's clock, so the time since we first saw it counts too.
        return max(age_s, time.monotonic() - self._pending_since_s) >= RELOAD_DEBOUNCE_S

    def _reload(self, path: Path, signature: _Signature) -> None:
        """Read and apply the settings file, or keep the current settings and set `reload_error`."""
        try:
            text = read_settings_file(path)
            if _read_signature(path) != signature:
                return
            if text != self._text:
                self._apply(text, path)
            self.reload_error = None
        except Exception as error:  # no content of the file may stop the service
            self.reload_error = (
                f"The settings file was refused, and the last good one stays in force. {error}"
            )
            logger.error("%s", self.reload_error)
        self._loaded_signature = signature

    def _apply(self, text: str, path: Path) -> None:
        """Adopt the `RELOADABLE_SETTINGS` in `text`, and log the other changes."""
        new_settings = parse_settings(text, path)
        _raise_if_truncated(text, self._text, path)
        changes = {name: value for name, value in new_settings if value != getattr(self.current, name)}
        if deferred := sorted(changes.keys() - RELOADABLE_SETTINGS):
            logger.warning("These settings change only at a restart: %s", ", ".join(deferred))
        if updates := {name: changes[name] for name in RELOADABLE_SETTINGS if name in changes}:
            settings = self.current.model_copy(update=updates)
            self.airports = settings.list_served_airports()
            self.current = settings
            logger.info("Settings changed: %s", ", ".join(updates))
        self._text = text


def _read_signature(path: Path) -> _Signature:
    """Return the file's timestamps, size and inode, which reveal a change, or None if `stat` fails."""
    try:
        stat = path.stat()
    except OSError:
        return None
    return stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size, stat.st_ino


def _raise_if_truncated(text: str, old_text: str, path: Path) -> None:
    """Detect a failed save, which often leaves valid TOML with limits missing or 33 kt turned into 3."""
    if tomllib.loads(old_text) and not tomllib.loads(text):
        raise SettingsError(f"{path} has no settings in it. To go back to the defaults, restart the service.")
    if old_text.startswith(text) and old_text[len(text) :].strip() and not text.endswith("\n"):
        raise SettingsError(f"{path} seems to be cut short. If it is whole, add an empty line at its end.")
