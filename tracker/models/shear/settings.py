"""The experiment file's tables for cosmic shear. Importing them loads no numerics."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from covertrack.tracker.models.base import Model, ModelChange
from covertrack.tracker.settings import InputPath, Settings

LARGEST_SHIFT = 0.5

Transfer = Literal["camb", "eisenstein_hu"]
Shift = Annotated[float, Field(ge=-LARGEST_SHIFT, le=LARGEST_SHIFT)]


class Cosmology(Settings):
    """The values of the parameters that the experiment does not list. Flat, with massless neutrinos."""

    omega_m: float = 0.3
    sigma8: float = 0.8
    h: float = 0.678
    n_s: float = 0.96
    omega_b: float = 0.0484
    w0: float = -1.0
    wa: float = 0.0
    a_ia: float = 0.0
    eta_ia: float = 0.0


class ScaleCut(Settings):
    """Keeps the angles within ``keep``, in arcmin: of one statistic or both, and of one bin pair or all."""

    keep: tuple[NonNegativeFloat, NonNegativeFloat]
    statistic: Literal["xi_plus", "xi_minus"] | None = None
    bins: tuple[PositiveInt, PositiveInt] | None = None

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.keep[0] > self.keep[1]:
            raise ValueError("keep is [smallest, largest] in arcmin; swap the two")
        return self


class SyntheticSurvey(Settings):
    """A survey with equally filled redshift bins and a Gaussian covariance.

    Attributes
    ----------
    area : square degrees.
    density : galaxies per square arcmin, in all bins together.
    shape_noise : the ellipticity dispersion per component.
    redshift_scatter : the sd of photometric redshifts, over 1 + z.
    angles : the outer edges of the logarithmic angular bins, in arcmin.
    """

    area: float = Field(1000.0, gt=0, le=41253)
    density: PositiveFloat = 8.0
    shape_noise: PositiveFloat = 0.28
    median_redshift: float = Field(0.7, ge=0.2, le=2)
    redshift_scatter: float = Field(0.05, ge=0.01, le=0.5)
    n_bins: int = Field(3, ge=1, le=13)
    angles: tuple[Annotated[float, Field(ge=0.1)], Annotated[float, Field(le=1000)]] = (1.0, 300.0)
    n_angles: int = Field(8, ge=1, le=30)

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.angles[0] >= self.angles[1]:
            raise ValueError("angles is [smallest, largest] in arcmin, and the two must differ")
        return self


class RedshiftSettings(ModelChange):
    """A scenario's ``redshifts``: how n(z) departs from the release's (Sellentin & Starck 2019, 3.5).

    Attributes
    ----------
    hold_mean : stretch each noisy n(z) to the release's mean redshift.
    shift : then add this to every redshift; one number, or one for each bin.
    realisations : how many noisy n(z) to use. By default all the bootstraps, or 1,000 Poisson draws.
    galaxies : for Poisson noise, the calibration sample of each bin. By default the bootstraps set it.
    where : whether the changed n(z) makes the simulations, or is assumed by their fits.
    """

    noise: Literal["bootstrap", "poisson", "none"] = "none"
    hold_mean: bool = False
    shift: Shift | tuple[Shift, ...] = 0.0
    realisations: int | None = Field(None, ge=1, le=1_000_000)
    galaxies: float | None = Field(None, ge=10, le=1e12)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.noise == "none" and (self.hold_mean or self.realisations is not None):
            raise ValueError('hold_mean and realisations need noise = "bootstrap" or "poisson"')
        if self.galaxies is not None and self.noise != "poisson":
            raise ValueError('galaxies needs noise = "poisson"')
        return self

    def count(self, model: Any) -> int:
        return int(model.n_realisations(self))

    def applied(self, model: Any, realisation: int, seed: int) -> Model:
        changed: Model = model.with_redshifts(self, realisation, seed)
        return changed


class ShearInputs(Settings):
    """What the model is built from.

    Attributes
    ----------
    release : a KiDS-450 ``kidsdata`` folder, a two-point FITS file or a SACC file.
    nz : which n(z) table of a FITS file, where it has several.
    survey : a synthetic survey, in place of a release.
    bin_average : average the theory over each angular bin. By default, for FITS and SACC files.
    ia_pivot : the redshift at which the alignments have the amplitude ``a_ia``.
    transfer : the linear power spectrum. Eisenstein & Hu's is quick, and off by a few per cent.
    """

    release: InputPath | None = None
    nz: str | None = None
    survey: SyntheticSurvey | None = None
    cuts: tuple[ScaleCut, ...] = ()
    bin_average: bool | None = None
    cosmology: Cosmology = Field(default_factory=Cosmology)
    ia_pivot: float = Field(0.62, ge=0, le=5)
    transfer: Transfer = "camb"

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.release is None) == (self.survey is None):
            raise ValueError('give either release = "PATH", or survey = {} for a synthetic survey')
        if self.nz is not None and self.release is None:
            raise ValueError("nz names a table of a release, and a synthetic survey has none")
        return self
