"""Builds the site: `sphinx-build -W docs build/site`. It runs the tutorial."""

import specbridge  # noqa: F401 (selects Keras 2 before TensorFlow is imported)

project = html_title = "specbridge"
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
default_role = "literal"
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True
nb_execution_mode = "force"
nb_execution_timeout = 600
nb_execution_raise_on_error = nb_execution_in_temp = True
nb_output_stderr = "remove"
