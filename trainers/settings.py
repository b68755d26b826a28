"""Hyperparameters. Each model extends `Settings`, and `--set` can override every field."""

from collections.abc import Mapping
from typing import ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from graphstore.errors import InputError


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    ENCODER_SETTING: ClassVar[str] = "encoder"
    """The setting that `--encoder` sets."""

    batch_size: int = Field(32, ge=1, description="questions in a step, on each worker")
    learning_rate: float = Field(1e-3, gt=0, description="AdamW's rate at its peak")
    weight_decay: float = Field(0.0, ge=0, description="AdamW's decay")
    warmup: float = Field(
        0.03, ge=0, lt=1, description="fraction of the budget in which the rate rises; it then falls to 0"
    )
    clip: float = Field(1.0, gt=0, description="largest gradient norm")
    steps: int = Field(3000, ge=1, description="without --epochs, train for about this many steps (3 to 100 epochs)")
    evaluations: int = Field(20, ge=1, description="dev evaluations, spread evenly over the budget")
    dev_rows: int = Field(1000, ge=1, description="most rows used to choose the best checkpoint")
    precision: Literal["auto", "fp32", "bf16"] = Field("auto", description="auto is bf16 on a GPU that has it")

    @classmethod
    def create(cls, overrides: Mapping[str, object]) -> Self:
        """Validate `overrides`, a mapping from field name to value, and use defaults for the other fields."""
        if unknown_names := sorted(overrides.keys() - cls.model_fields.keys()):
            raise InputError(f"unknown setting {unknown_names[0]!r}; choose from {', '.join(cls.model_fields)}")
        try:
            return cls.model_validate(dict(overrides))
        except ValidationError as error:
            first_error = error.errors()[0]
            raise InputError(
                f"setting {first_error['loc'][0]}={first_error['input']!r}: {first_error['msg'].lower()}"
            ) from None
