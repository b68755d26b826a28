"""The options that determine a build's output. Each field is a command-line flag and a keyword of `build`."""

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from graphstore.errors import InputError, validate_integer
from pipelines.readers.columns import parse_columns_option


def define_option(default: object, help: str, **argparse_keywords: object) -> Any:
    """Return a dataclass field with `default`, whose flag is declared with `help` and `argparse_keywords`."""
    return dataclasses.field(default=default, metadata={"help": help, **argparse_keywords})


@dataclass(frozen=True)
class TaskOptions:
    ABOUT: ClassVar[str]
    SOURCE: ClassVar[str] = ""
    """The flag for the source files, which all questions share, or "" if the task has none."""
    SOURCE_HELP: ClassVar[str] = ""
    PER_BUILD_OPTIONS: ClassVar[tuple[str, ...]] = ("split", "format", "encoding", "skip_bad")
    """Options that describe the input files of one build, so `--like` does not inherit them."""
    QUESTION_OPTIONS: ClassVar[tuple[str, ...]] = ("split", "seed", "format")
    """Options that do not affect the index of the sources, so `--reuse` takes the index although they differ."""

    split: str | None = define_option(None, "divide the train files, as in 8:1:1 or 9:1", metavar="TRAIN:DEV:TEST")
    seed: int = define_option(0, "seed of --split and of any sampling", type=int, metavar="S")
    format: str | None = define_option(None, "layout of the question files, where it is not recognised", metavar="NAME")
    columns: str | None = define_option(
        None, "the columns that do not have their usual names, as in question=Frage", metavar="FIELD=COLUMN,..."
    )
    encoding: str = define_option("utf-8", "the encoding of the text files, such as cp1252 or utf-16", metavar="NAME")
    skip_bad: bool = define_option(False, "report broken records and go on", action="store_true")

    def __post_init__(self) -> None:
        validate_integer("--seed", self.seed, 0)
        if isinstance(self.columns, Mapping):
            object.__setattr__(self, "columns", ",".join(f"{field}={name}" for field, name in self.columns.items()))
        parse_columns_option(self.columns)
        if self.split is not None and not (
            re.fullmatch(r"\d{1,9}(\.\d+)?(:\d{1,9}(\.\d+)?){1,2}", str(self.split)) and self.split_ratios[0] > 0
        ):
            raise InputError(f"--split takes the ratios of train, dev and test, as in 8:1:1, not {self.split!r}")

    @property
    def split_ratios(self) -> list[float]:
        return [float(ratio) for ratio in self.split.split(":")] if self.split else [1.0]

    @classmethod
    def create(cls, user_options: dict[str, Any], base_options: Mapping[str, Any]) -> Self:
        """Create options from the non-None `user_options`, with defaults from the `base_options` of `--like`."""
        names = [field.name for field in dataclasses.fields(cls)]
        if unknown := sorted(user_options.keys() - set(names)):
            raise InputError(f"unknown build option {unknown[0]!r}; choose from {', '.join(names)}")
        inherited = {
            name: base_options[name] for name in names if name in base_options and name not in cls.PER_BUILD_OPTIONS
        }
        return cls(**inherited | {name: value for name, value in user_options.items() if value is not None})

    def to_recorded_dict(self) -> dict[str, Any]:
        """Return the options as a data set stores them, without local paths."""
        return dataclasses.asdict(self)

    def pin_models(self, recipe: Mapping[str, Any]) -> Self:
        """Return these options with the model revisions that the `options` and `versions` of `recipe` record."""
        return self

    def uses_neural_model(self, has_sources: bool) -> bool:
        """Return whether a build with these options runs a model, given whether it has source files."""
        return False

    def get_model_directory(self) -> str | None:
        """Return the local directory of the model that these options select, which remote workers need a copy of."""
        return None

    def replace_model_directory(self, directory: str) -> Self:
        """Return these options with `directory` in place of `get_model_directory()`."""
        return self

    def check_sources(self, file_count: int) -> None:
        """Raise `InputError` if the task does not accept `file_count` source files."""
