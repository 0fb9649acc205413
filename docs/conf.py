"""Sphinx's settings. `make docs` builds the manual, and needs no network."""

from importlib.metadata import version as installed_version

from sphinx.application import Sphinx

project = "tabdit"
release = installed_version("tabdit")

extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc"]

# Links such as `data.md#column-types` then work here as they do on a git host.
myst_heading_anchors = 3

# Curly quotes would corrupt values such as default="auto".
smartquotes = False
default_role = "py:obj"
autodoc_default_options = {"members": True, "inherited-members": "BaseEstimator"}
autodoc_member_order = "bysource"
autodoc_typehints = "none"
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"tabdit {release}"
html_show_copyright = False


def skip_routing_methods(app: Sphinx, kind: str, name: str, *_: object) -> bool | None:
    """Omit the methods for metadata routing, which scikit-learn adds to every estimator."""
    return True if name.endswith(("_request", "_routing")) else None


def setup(app: Sphinx) -> None:
    app.connect("autodoc-skip-member", skip_routing_methods)
