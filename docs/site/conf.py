"""Sphinx's settings. Nothing is fetched, either to build the site or to view it."""

import inspect
import re
import sys
from unittest.mock import MagicMock

import datafun
from docs.site import reference

# What `to_torch` returns is documented without PyTorch, which is large. Sphinx's own stand-in
# answers to `__wrapped__`, so `inspect.unwrap` never ends on it.
for module in "torch", "torch.utils.data", "torch.utils.data._utils":
    sys.modules[module] = MagicMock(IterableDataset=object)

project = "datafun"
release = datafun.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = [".cache"]

myst_heading_anchors = 4
smartquotes_action = "D"  # dashes only: a quoted value must stay as it is typed

default_role = "code"  # docstrings put code between single backticks
add_module_names = False
autodoc_typehints = "none"
autodoc_member_order = "bysource"
napoleon_numpy_docstring = False
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"datafun {release}"
pygments_dark_style = "github-dark"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_copy_source = False
html_show_copyright = False
html_theme_options = {"top_of_page_buttons": []}


def _allow_letters_after_code(app, what, name, obj, options, lines):
    """reStructuredText needs an escaped space between code and a letter, as in a plural."""

    def spaced(found):
        code, letter = found.groups()
        return rf"{code}\ {letter}" if letter else code

    lines[:] = re.sub(r"(`[^`]+`)(\w?)", spaced, "\n".join(lines)).split("\n")


def _leave_out_types_of_attributes(app, what, name, obj, options, lines):
    lines[:] = [line for line in lines if not line.startswith(":vartype ")]


def _take_signature_of_init(app, what, name, obj, options, signature, returned):
    """A source's `__new__` takes anything, which says nothing."""
    if what != "class" or not issubclass(obj, datafun.DatasetSource):
        return None
    _, *parameters = inspect.signature(obj.__init__).parameters.values()
    bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    return str(inspect.Signature(bare)), None


def setup(app):
    app.connect("autodoc-process-docstring", _allow_letters_after_code)
    app.connect("autodoc-process-docstring", _leave_out_types_of_attributes, priority=900)
    app.connect("autodoc-process-signature", _take_signature_of_init)
    app.connect("env-check-consistency", reference.warn_of_missing_names)
