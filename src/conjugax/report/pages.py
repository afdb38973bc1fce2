"""The templates of the HTML pages."""

import jinja2


def templates() -> jinja2.Environment:
    """Templates in which users' text is escaped, and a missing value is an error."""
    return jinja2.Environment(
        loader=jinja2.PackageLoader("conjugax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
