"""The address of a team's MLflow server, with its password kept apart."""

import os
from dataclasses import dataclass, field
from urllib.parse import unquote

from covertrack.tracker.errors import InputError

_LOGIN = ("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN")
SERVER_VARIABLES = (*_LOGIN, "MLFLOW_WORKSPACE", "MLFLOW_TRACE_STORE_URI")


@dataclass(frozen=True)
class ServerAddress:
    """Only ``url`` may be printed, stored or logged."""

    url: str
    login: dict[str, str] = field(repr=False)
    """The environment variables from which MLflow reads the login and the workspace."""

    @classmethod
    def parse(cls, address: str) -> "ServerAddress":
        scheme, _, rest = address.strip().partition("://")
        # Not urlsplit, which takes a password that holds "/" or "#" for part of the path.
        credentials, _, place = rest.rpartition("@")
        if scheme.lower() not in ("http", "https") or not place or "?" in place:
            raise InputError(
                "The mirror's address must be that of an MLflow server, such as https://mlflow.example.org "
                "or https://USER:PASSWORD@mlflow.example.org. Correct COVERTRACK_MIRROR, or unset it."
            )
        user, _, password = credentials.partition(":")
        # Read anew each time, since a notebook may set them after the helper process has started.
        login = {name: os.environ[name] for name in SERVER_VARIABLES if name in os.environ}
        if credentials:
            login |= {"MLFLOW_TRACKING_USERNAME": unquote(user), "MLFLOW_TRACKING_PASSWORD": unquote(password)}
        return cls(f"{scheme.lower()}://{place.rstrip('/')}", login)
