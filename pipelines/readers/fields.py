"""Accessing the fields of a record that was stored in a columnar format."""

from graphstore.io.text_files import JsonObject, JsonValue, MalformedRecordError, validate_json_list


def get_first_value(fields: JsonObject, *keys: str) -> JsonValue:
    """Return the first non-null value among `keys`. A table has every column in every row, so presence is no test."""
    return next((fields[key] for key in keys if fields.get(key) is not None), None)


def transpose_columns(columns: JsonObject, field_name: str) -> list[JsonObject]:
    """Convert an object of lists, as Hugging Face stores it, to a list of objects. Errors name `field_name`."""
    lists = [validate_json_list(column, f"{field_name}.{key}") for key, column in columns.items()]
    if len(set(map(len, lists))) > 1:
        raise MalformedRecordError(f"the lists of {field_name!r} differ in length")
    return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]
