"""Writes the manual's reference pages from the commands' help and the API's docstrings."""

import ast
import inspect
import re
from pathlib import Path

import typer

import covertrack
from covertrack.cli.main import app

COMMANDS_HEAD = """# Commands

A run is named `EXPERIMENT/SCENARIO`, or by its number. Results go to standard output, and progress and warnings to \
standard error. The exit status is 0 when done, 2 for bad input and 1 for any other failure.

| Option or variable | Meaning |
|---|---|
| `--store PATH`, `COVERTRACK_STORE` | The store; by default `covertrack.db` in the working directory |
| `--format table\\|json\\|csv\\|latex` | How a result is printed. JSON and CSV give levels and coverages as fractions |
| `COVERTRACK_MIRROR` | A team's [MLflow server](mlflow.md), or `off` |
| `COVERTRACK_CACHE` | Where [emulators and a slow model's calls](emulator.md#what-is-kept) are kept |
"""

API_HEAD = """# Python API

Whatever a command does, one call does too. Every name here is an attribute of `covertrack`; other modules may change.

`store` is a path, by default `COVERTRACK_STORE` or `covertrack.db`. A run is `"EXPERIMENT/SCENARIO"`, its number, or \
a run from another result. A result prints itself in words, shows itself in a notebook, and has `summary()`, `rows()`, \
`to_pandas()`, `to_json()`, `to_csv()` and `to_latex()`. Bad input raises `InputError`, and every error that \
covertrack raises on purpose is a `CovertrackError`.

```python
import covertrack

result = covertrack.coverage("demo/approximate-covariance", levels=[0.68, 0.95])
print(result.summary())
frame = covertrack.compare("demo").to_pandas()
tails = covertrack.fits("demo/correct").fits.tail
```
"""


def commands(group=None, prefix=""):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def _cell(text):
    return " ".join(text.split()).replace("|", "\\|")


def _option_row(option):
    if option.param_type_name == "argument":
        spelling = (option.metavar or option.name).upper()
    else:
        value = "" if option.is_flag else f" {option.metavar or option.name.upper()}"
        spelling = ", ".join([*option.opts, *option.secondary_opts]) + value
    default = "" if option.default is None or isinstance(option.default, bool) else f" Default: `{option.default}`."
    return f"| `{_cell(spelling)}` | {_cell((option.help or '') + default)} |"


def commands_page():
    sections = [COMMANDS_HEAD]
    for name, command in commands():
        summary, _, example = inspect.cleandoc(command.help).replace("\b\n", "").partition("Example:")
        common = ("store", "output")
        rows = [_option_row(each) for each in command.params if each.name not in common and not each.hidden]
        table = "\n".join(["\n| Argument | Meaning |", "|---|---|", *rows, ""]) if rows else ""
        sections.append(f"## `{name}`\n\n{summary.strip()}\n\n```console\n{example.strip()}\n```\n{table}")
    return "\n".join(sections)


def _signature(function):
    arguments = ast.parse(inspect.getsource(function)).body[0].args
    for argument in ast.walk(arguments):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return ast.unparse(arguments)


def _markdown(docstring):
    text, _, parameters = docstring.replace("``", "`").partition("Parameters\n----------\n")
    parameters, _, rest = parameters.partition("\n\n")
    entries = re.split(r"\n(?=\S)", parameters.strip()) if parameters else []
    rows = [re.match(r"([\w, *]+?)\s*(?::|\n)\s*(.*)", entry, flags=re.DOTALL).groups() for entry in entries]
    table = ["", "| Argument | Meaning |", "|---|---|", *(f"| `{name}` | {_cell(meaning)} |" for name, meaning in rows)]
    return "\n".join([text.strip(), *(table if rows else []), *([f"\n{rest}"] if rest else [])])


def api_page():
    functions = {name: each for name in covertrack.__all__ if inspect.isfunction(each := getattr(covertrack, name))}
    sections = [
        f"## `{name}`\n\n`{name}({_signature(function)})`\n\n{_markdown(inspect.getdoc(function))}\n"
        for name, function in sorted(functions.items())
    ]
    return "\n".join([API_HEAD, *sections])


PAGES = {"commands.md": commands_page, "api.md": api_page}

if __name__ == "__main__":
    for page_name, make in PAGES.items():
        (Path(__file__).parents[2] / "docs" / page_name).write_text(make())
