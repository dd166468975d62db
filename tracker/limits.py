"""The largest inputs that covertrack accepts. Each is set well above what surveys bring."""

from dataclasses import dataclass

from covertrack.tracker.errors import InputError


@dataclass(frozen=True)
class Limit:
    """The most there may be of something, and what to do about more."""

    most: int
    unit: str
    advice: str

    def check(self, size: int, source: object) -> None:
        """Refuse a size past the limit. Call this before allocating."""
        if size > self.most:
            raise InputError(f"{source}: {size:,} {self.unit} is past the limit of {self.most:,}. {self.advice}")


DATA_POINTS = Limit(20_000, "data points", "Compress the data vector, or fit it elsewhere and use `ingest`.")
TEXT_BYTES = Limit(4 * 2**30, "bytes of text", "Save the array with numpy.save instead.")
TABLE_BYTES = Limit(2**28, "bytes in a table of named columns", "Keep only the rows and columns needed.")
LINE_LENGTH = Limit(2**24, "characters on one line", "Check that this is a text table with one row a line.")
ARRAY_VALUES = Limit(2**29, "values in memory", "Use fewer rows or columns.")
SCENARIOS = Limit(10_000, "scenarios", "Split the sweep between experiments.")
SIMULATIONS = Limit(50_000_000, "simulations", "A million measure coverage to 0.05 points.")
PARAMETERS = Limit(200, "parameters", "Fit them elsewhere and use `ingest`.")
EXPERIMENT_BYTES = Limit(2**24, "bytes", "Keep arrays in files of their own.")
CHAIN_COLUMNS = Limit(100_000, "columns in a chain", "Save only the parameters to be measured.")
SIDE_FILE_BYTES = Limit(2**24, "bytes in a sampler's settings file", "Check that the sampler wrote it.")
TABLE_AXIS = Limit(5_000, "values on one axis of a table", "Thin it: a cubic spline needs far fewer.")
