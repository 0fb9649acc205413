"""Render the HTML templates of this directory. Every value is escaped."""

import re
from typing import Any

from tabdit.metrics._comparison import DISPLAY_POLICY


def render_page(template_name: str, **variables: Any) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined
    from markupsafe import Markup, escape

    from tabdit.metrics._plots.axes import FILL_COLORS

    def format_code_spans(text: str) -> Markup:
        return Markup(re.sub("`([^`]*)`", r"<code>\1</code>", str(escape(text))))

    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["code"] = format_code_spans
    return environment.get_template(template_name).render(
        min_support=DISPLAY_POLICY.min_support, fill_colors=FILL_COLORS, **variables
    )
