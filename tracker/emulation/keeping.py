"""Emulators in the cache, each with the needs for which it was checked."""

import json
from collections.abc import Callable, Collection
from dataclasses import asdict
from pathlib import Path

import numpy as np
from filelock import FileLock

from covertrack.tracker.emulation.emulator import Emulation, Emulator
from covertrack.tracker.models.slow.library import save_arrays, saved_arrays
from covertrack.tracker.records.emulation import Accuracy

# Raise its number whenever emulators would be trained or judged otherwise. Their calls stay.
_FOLDER = "emulators-1"


def kept_or_trained(library: Path, needs: Collection[str], train: Callable[[Emulator | None], Emulation]) -> Emulation:
    """The first that was checked for all these needs, so that repeating a command repeats its numbers.

    Of several commands that ask at once, one trains and the others wait for it.
    """
    folder = library / _FOLDER
    if (found := _checked_for(folder, needs)) is not None:
        return found
    save_arrays(folder / "made.npz", {})
    with FileLock(folder / "training.lock"):
        if (found := _checked_for(folder, needs)) is not None:
            return found
        names = sorted(path.name for path in folder.glob("emulator-*.npz"))
        earlier = _loaded(folder, names[-1]) if names else None
        found = train(earlier)
        name = names[-1] if found.emulator is earlier else f"emulator-{len(names):06}.npz"
        if found.emulator is not earlier:
            save_arrays(folder / name, found.emulator.as_arrays())
        record = json.dumps({"emulator": name, "needs": sorted(needs), "accuracy": asdict(found.accuracy)})
        save_arrays(folder / f"check-{len(list(folder.glob('check-*'))):06}.npz", {"record": np.array(record)})
    return found


def is_kept(library: Path, needs: Collection[str]) -> bool:
    return _checked_for(library / _FOLDER, needs) is not None


def _checked_for(folder: Path, needs: Collection[str]) -> Emulation | None:
    for _, arrays in saved_arrays(folder, "check-*.npz"):
        record = json.loads(arrays["record"].item())
        accuracy = Accuracy(**record["accuracy"] | {"unreliable": tuple(record["accuracy"]["unreliable"])})
        # One that failed may yet serve some of its needs.
        serves = set(needs) <= set(record["needs"]) if accuracy.is_trusted else set(needs) == set(record["needs"])
        if serves and (emulator := _loaded(folder, record["emulator"])):
            return Emulation(emulator, accuracy)
    return None


def _loaded(folder: Path, name: str) -> Emulator | None:
    return next((Emulator.of_arrays(arrays) for _, arrays in saved_arrays(folder, name)), None)
