"""What stands between the network and MLflow's web application, which has no login of its own."""

import hmac
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

# Browsing runs, and annotating them. MLflow's other routes can run commands, call other hosts, or
# register any file as a run's artifact.
_ROUTES = re.compile(
    r"""/ ( | version | graphql | get-artifact | static-files/.+
          | (ajax-)?api/3\.0/mlflow/server-info
          | (ajax-)?api/2\.0/mlflow/
            ( experiments/ (get|get-by-name|search|search-datasets|set-experiment-tag|delete-experiment-tag
                           |update|delete|restore)
            | runs/ (get|search|set-tag|delete-tag|update|delete|restore)
            | metrics/ get-history(-bulk(-interval)?)?
            | artifacts/list
            | gateway-proxy  # Answers "none", as the server is given no gateway; the run list insists.
            | (logged-models|model-versions|registered-models)/search
            )
          )""",
    re.VERBOSE,
)
_HEADERS = [
    # The pages load nothing from other hosts, whatever a run's notes link to.
    ("Content-Security-Policy", "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"),
    ("Referrer-Policy", "same-origin"),
]


@dataclass(frozen=True)
class Guard:
    """Serves `application` under ``/TOKEN/``, with `front_page` in place of its own.

    A cookie would not do: browsers send it to every port of the host, other users' included.
    """

    application: WSGIApplication
    token: str
    front_page: bytes

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        offered, slash, rest = environ["PATH_INFO"].removeprefix("/").partition("/")
        if not hmac.compare_digest(offered.encode(), self.token.encode()):
            return _refuse(start_response, "403 Forbidden", "Open the link that `covertrack ui` printed.")
        if not _ROUTES.fullmatch(slash + rest):
            return _refuse(start_response, "404 Not Found", "covertrack turns this part of MLflow off.")
        if not rest:
            start_response("200 OK", [("Content-Type", "text/html; charset=utf-8"), *_HEADERS])
            return [self.front_page]

        def with_headers(status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> Any:
            return start_response(status, headers + _HEADERS, exc_info)

        inner = environ | {"SCRIPT_NAME": f"/{self.token}", "PATH_INFO": slash + rest}
        return self.application(inner, with_headers)


def _refuse(start_response: StartResponse, status: str, message: str) -> list[bytes]:
    start_response(status, [("Content-Type", "text/plain")])
    return [message.encode()]
