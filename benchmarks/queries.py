"""Commands that read a store of 200,000 simulations, beside the imports that they cannot avoid."""

from collections.abc import Iterator
from functools import partial

import covertrack
from benchmarks.harness import Case, time_call, time_command, time_python

RUN = "demo/approximate-covariance"


def cases(quick: bool) -> Iterator[Case]:
    file = covertrack.init("paper")
    file.write_text(file.read_text().replace("count = 20000", "count = 200000"))
    covertrack.run(file, mirror=False)
    repeats = 3 if quick else 7
    imports = time_python("-c", "import numpy, sqlalchemy.orm", repeats=repeats)
    for command in (
        "--help",
        "runs",
        f"show {RUN}",
        f"coverage {RUN}",
        f"coverage {RUN} --levels 0.683",
        "compare demo",
    ):
        name = f"`{command.replace(RUN, 'RUN')}`"
        yield Case(name, time_command(*command.split(), repeats=repeats), "import numpy, sqlalchemy.orm", imports, 0.5)
    for call, argument in ((covertrack.show, RUN), (covertrack.coverage, RUN), (covertrack.compare, "demo")):
        yield Case(f"`covertrack.{call.__name__}()`", time_call(partial(call, argument), repeats))
