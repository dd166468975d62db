"""Downloading the public data sets, each pinned to a commit and a checksum."""

import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from covertrack.tracker.errors import CovertrackError, InputError, suggestion

GITHUB = "https://raw.githubusercontent.com"
_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Download:
    """One file. ``unpack`` names the folder to take from it, if it is an archive."""

    name: str
    path: str
    sha256: str
    unpack: str | None = None


@dataclass(frozen=True)
class DataSet:
    """Files of one commit of a public repository, given as OWNER/NAME/COMMIT."""

    credit: str
    commit: str
    files: tuple[Download, ...]


DATA_SETS = {
    "kids450": DataSet(
        "KiDS-450 cosmic shear: Hildebrandt et al. 2017 (arXiv:1606.05338); Joudaki et al. 2017 (arXiv:1610.04606)",
        "sjoudaki/kids450/06400554ef2ba102e2573278ad658d108b90f20b",
        (
            Download(
                "kids450code.tar.gz",
                "kids450code.tar.gz",
                "31735c717dd790ae0cf2763f57b76db2fc3eef823be04bffc8e5f962832c0d65",
                unpack="kidsdata",
            ),
        ),
    ),
    "kids1000": DataSet(
        "KiDS-1000 cosmic shear: Asgari et al. 2021 (arXiv:2007.15633)",
        "KiDS-WL/Cat_to_Obs_K1000_P1/36676da44471979dacb779155d7e6e7212ae1f4f",
        (
            Download(
                "xipm_kids1000.fits",
                "data/kids/fits_iterative_covariance/xipm_KIDS1000_BlindC_with_m_bias_V1.0.0A_ugriZYJHKs_photoz_"
                "SG_mask_LF_svn_309c_2Dbins_v2_goldclasses_Flag_SOM_Fid.fits",
                "466d1d761fedac02e53b5468cdbab20f622c2f04b830085cccdae5b629ebe66c",
            ),
        ),
    ),
    "desi-dr2": DataSet(
        "DESI DR2 BAO: DESI Collaboration 2025 (arXiv:2503.14738, arXiv:2503.14739)",
        "CobayaSampler/bao_data/bb0c1c9009dc76d1391300e169e8df38fd1096db",
        (
            Download(
                "desi_dr2_bao_mean.txt",
                "desi_bao_dr2/desi_gaussian_bao_ALL_GCcomb_mean.txt",
                "9ac154ab583ce759c0f7eef3c978c7c70a6ead2d18774caceadf1a350a640585",
            ),
            Download(
                "desi_dr2_bao_cov.txt",
                "desi_bao_dr2/desi_gaussian_bao_ALL_GCcomb_cov.txt",
                "252a143274c8a07c78694c119617d36594f6d7965d00319ca611c6ffb886e509",
            ),
        ),
    ),
    "union3": DataSet(
        "Union3 supernovae: Rubin et al. 2023 (arXiv:2311.12098)",
        "CobayaSampler/sn_data/61d96434cafc2770928322c38e5a750e686368ae",
        (
            Download(
                "union3_lcparam.txt",
                "Union3/lcparam_full.txt",
                "a840fe71c606bda11b869dbfcacc21c0199a5dc393f3790d10a7b58de97deae7",
            ),
            Download(
                "union3_cov.txt",
                "Union3/mag_covmat.txt",
                "64c79abd24bf5154bc1e38ad0c031e31dd6247cdcc5ca930829698169809a146",
            ),
        ),
    ),
}


@dataclass(frozen=True)
class Fetched:
    """The files or folders that an experiment file names, and whom to cite for them."""

    paths: tuple[Path, ...]
    credit: str


def fetch(name: str, folder: Path | str = "data", *, source: str = GITHUB) -> Fetched:
    """Download a public data set and verify its checksums. No file that is already there is changed.

    Parameters
    ----------
    name : kids450, kids1000, desi-dr2 or union3.
    source : a mirror that serves OWNER/NAME/COMMIT/PATH as GitHub does.
    """
    # Every command reads this module's names, and need not wait for NumPy.
    from covertrack.tracker.digests import file_digest

    if name.lower() not in DATA_SETS:
        raise InputError(f"There is no data set '{name}'. {suggestion(name, DATA_SETS)}")
    if not source.startswith(("http://", "https://")):
        raise InputError(f"The source '{source}' must start with http:// or https://.")
    data_set, folder = DATA_SETS[name.lower()], Path(folder).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for file in data_set.files:
        path = folder / file.name
        if not path.exists():
            _download(f"{source.rstrip('/')}/{data_set.commit}/{file.path}", file, folder)
        elif file_digest(path) != file.sha256:
            raise _in_the_way(path)
        paths.append(_unpack(path, file.unpack) if file.unpack else path)
    return Fetched(tuple(paths), data_set.credit)


def _in_the_way(path: Path) -> InputError:
    return InputError(f"{path} differs from the published file. Move it away, or fetch into another folder.")


def _download(address: str, file: Download, folder: Path) -> None:
    import pooch

    registry = pooch.Pooch(folder, "", {file.name: f"sha256:{file.sha256}"}, urls={file.name: address})
    try:
        registry.fetch(file.name, downloader=pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS))
    except OSError as error:
        raise CovertrackError(
            f"{address} could not be downloaded: {error}\nSave it as {folder / file.name}, and fetch again."
        ) from error
    except ValueError as error:
        raise CovertrackError(f"{address} does not have the published checksum, so it was not kept.") from error


def _unpack(archive: Path, name: str) -> Path:
    """Only plain files are taken, and only into the folder itself."""
    folder = archive.with_name(name)
    for parts, content in _files_under(archive, name):
        path = folder.joinpath(*parts)
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_name(f".{path.name}.partial")
            partial.write_bytes(content)
            partial.replace(path)
        elif path.read_bytes() != content:
            raise _in_the_way(path)
    if not folder.is_dir():
        raise CovertrackError(f"{archive} holds no folder {name}.")
    return folder


def _files_under(archive: Path, name: str) -> Iterator[tuple[tuple[str, ...], bytes]]:
    with tarfile.open(archive) as members:
        for member in members:
            parts = PurePosixPath(member.name).parts
            is_safe = ".." not in parts and not set(member.name) & set("\\:")
            if member.isfile() and is_safe and name in parts[:-1] and (file := members.extractfile(member)):
                yield parts[parts.index(name) + 1 :], file.read()
