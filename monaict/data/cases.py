"""The input of training and evaluation: cases, in splits that have no patient in common."""

from dataclasses import dataclass, field

from monaict.io import FileDiagnostic, Series

SPLITS = ("training", "validation", "test")
ROLES = ("image", "label", "prior", "signal")

_SPLIT_ALIASES = {"train": "training", "val": "validation", "valid": "validation", "testing": "test"}


def parse_split_name(name: str) -> str | None:
    """Return the split that a directory name or a data list key denotes, if any."""
    name = name.strip().casefold()
    return name if name in SPLITS else _SPLIT_ALIASES.get(name)


@dataclass(frozen=True, kw_only=True)
class Case:
    """An image and its verified paired series. `monaict.io.match_slices(image, paired)` matches their slices."""

    patient: str
    image: Series
    slices: range  # the slices of `image` that belong to this case
    label: Series | None = None  # the full dose
    prior: Series | None = None  # the 70 keV VMI
    signal: Series | None = None  # the scanner's iterative reconstruction

    @property
    def runs(self) -> list[range]:
        """The image's runs of adjacent slices, restricted to `slices`."""
        runs = (range(max(run.start, self.slices.start), min(run.stop, self.slices.stop)) for run in self.image.runs)
        return [run for run in runs if run]

    @property
    def series(self) -> dict[str, Series]:
        """The image and its paired series, by role."""
        return {role: series for role in ROLES if (series := getattr(self, role))}


@dataclass
class Splits:
    training: list[Case] = field(default_factory=list)
    validation: list[Case] = field(default_factory=list)
    test: list[Case] = field(default_factory=list)
    failed: list[FileDiagnostic] = field(default_factory=list)  # unusable CT in a directory, which was excluded

    def items(self) -> list[tuple[str, list[Case]]]:
        return [(name, getattr(self, name)) for name in SPLITS]
