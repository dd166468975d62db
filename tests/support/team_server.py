"""The application that `mlflow server` runs, behind a login. Arguments: a folder, a socket, USER:PASSWORD."""

import base64
import gc
import os
import socket
import sys
from pathlib import Path


def main(path, descriptor, login):
    gc.disable()
    from covertrack.tracker.mirror.folder import MirrorFolder, database_uri

    folder = MirrorFolder(path)
    with folder.opened():
        os.environ.update(
            _MLFLOW_SERVER_FILE_STORE=database_uri(folder.database),
            _MLFLOW_SERVER_ARTIFACT_ROOT="mlflow-artifacts:/",
            _MLFLOW_SERVER_ARTIFACT_DESTINATION=str(path / "uploads"),
            _MLFLOW_SERVER_SERVE_ARTIFACTS="true",
            MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
        )
    import uvicorn
    from mlflow.server.asgi import app
    from starlette.responses import PlainTextResponse

    async def with_login(scope, receive, send):
        admitted = (b"authorization", b"Basic " + base64.b64encode(login.encode())) in scope["headers"]
        await (app if admitted else PlainTextResponse("Wrong login", 401))(scope, receive, send)

    # Without the lifespan step, in which MLflow contacts Docker.
    config = uvicorn.Config(with_login, lifespan="off", log_level="error")
    uvicorn.Server(config).run([socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
