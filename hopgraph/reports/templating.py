"""Renders the Jinja templates, with autoescaping."""

import jinja2

from hopgraph.reports.formatting import format_count, format_key

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("hopgraph.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters |= {
    "format_key": format_key,
    "format_count": format_count,
    "thousands": "{:,}".format,
    "percent": lambda fraction: "\N{EN DASH}" if fraction is None else f"{fraction:.1%}",
}


def render_template(template: str, **values: object) -> str:
    # Arguments that are not valid UTF-8 contain lone surrogates, which cannot be encoded.
    return _ENVIRONMENT.get_template(template).render(values).encode(errors="replace").decode()
