"""The types of the changes that a diff reports. The public API imports them, so this module imports no library."""

from typing import Literal, TypedDict

type ChangeType = Literal["added", "removed", "changed"]
type Record = dict[str, str | int | list[str] | None]


class Change(TypedDict):
    """`before` is None for an added record, and `after` for a removed one. `fields` differ between the two."""

    collection: str
    change: ChangeType
    before: Record | None
    after: Record | None
    fields: list[str]
