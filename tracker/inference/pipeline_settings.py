"""The experiment file's ``[pipeline]`` table."""

from covertrack.tracker.settings import Settings
from covertrack.tracker.user_code import UserFunction


class PipelineSettings(Settings):
    function: UserFunction | None = None
