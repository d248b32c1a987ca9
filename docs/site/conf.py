"""Sphinx's settings. Nothing is fetched, either to build the site or to view it."""

import datafun
from docs.site import reference

project = "datafun"
release = datafun.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = [".cache"]

myst_heading_anchors = 4
smartquotes = False  # it would turn the -- of a flag into a dash

default_role = "code"  # docstrings put code between single backticks
add_module_names = False
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = True
autodoc_mock_imports = ["torch"]
autoclass_content = "class"
napoleon_numpy_docstring = False
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"datafun {release}"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_copy_source = False
html_show_copyright = False
html_theme_options = {"top_of_page_buttons": []}


def setup(app):
    app.connect("env-check-consistency", reference.warn_of_missing_names)
