"""Sphinx's settings for the site, whose source is the repository's root. See contributing.md.

The pages stay plain Markdown for GitHub, so the tables of contents are added as they are read.
"""

import importlib
import inspect
import re
import shutil
from pathlib import Path

from sphinx.ext import napoleon

MODULES = """
    mlx_md mlx_md.system mlx_md.terms mlx_md.dispersion mlx_md.selection mlx_md.files
    mlx_md.replicas mlx_md.free_energy mlx_md.openmm mlx_md.ase mlx_neighbor mlx_pme mlx_constraints
""".split()  # noqa: SIM905

project = html_title = "mlx-md"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
root_doc = "README"
include_patterns = ["README.md", "docs/**", "packages/*/*.md"]
exclude_patterns = [".*", "site"]
html_theme = "furo"
html_copy_source = html_show_copyright = smartquotes = False
myst_heading_anchors = 6
python_maximum_signature_line_length = 88
toc_object_entries_show_parents = "hide"
autodoc_typehints = "none"  # NumPy's ArrayLike is spelt out over lines, and docstrings give shapes
autodoc_member_order = "bysource"
autoclass_content = "both"  # the class's docstring, and that of its __init__
autodoc_default_options = {
    "members": True,
    "undoc-members": True,
    "special-members": "__call__",
    "inherited-members": "object, tuple, BaseException",  # except from these
}

# In a docstring, a name in backticks is a link if the reference has it. It must if the name starts
# with one of our packages. Other text in backticks needs no entry.
default_role = "py:obj"
nitpicky = True
nitpick_ignore_regex = [("py:.*", r"(?s)(?!mlx_\w+(\.\w+)+$).*")]

# As a custom section, "Returns" is plain prose: what comes before a colon is not taken for a type.
GOOGLE_STYLE = napoleon.Config(napoleon_use_ivar=True, napoleon_custom_sections=["Returns"])
NAMED_TUPLE_FILLER = r"(?m)^(Alias for field number|Create new instance of) .*"


def write_reference(app):
    """A page in docs/api for each module, with each name in its `__all__`."""
    folder = app.srcdir / "docs/api"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    first_names = {}  # of each class and function, as two modules may export it
    for path in MODULES:
        module = importlib.import_module(path)
        page = [f"{path}\n{'=' * len(path)}"]
        page.append(f".. automodule:: {path}\n   :no-members:\n   :no-inherited-members:")
        for name in module.__all__:
            value = getattr(module, name)
            kind = "class" if inspect.isclass(value) else "function"
            if not callable(value):
                shown = f"\n   :value: {value!r}" if len(repr(value)) < 40 else ""
                page.append(f".. data:: {name}{shown}")
            elif value in first_names:
                page.append(f".. data:: {name}\n\n   The same as `{first_names[value]}`.")
            else:
                first_names[value] = f"{path}.{name}"
                page.append(f".. auto{kind}:: {name}")
        (folder / f"{path}.rst").write_text("\n\n".join(page))


def read_docstring(app, what, name, value, options, lines):
    """Google style. The napoleon extension would take a property's first words for its type."""
    text = re.sub(NAMED_TUPLE_FILLER, "", "\n".join(lines))
    # These are markup in reStructuredText: bars outside backticks, and a letter right after them.
    text = re.sub(r"(`+[^`]+`+)|\|", lambda found: found[1] or r"\|", text)
    text = re.sub(
        r"(`+[^`]+`+)(\w?)", lambda found: found[1] + (found[2] and rf"\ {found[2]}"), text
    )
    lines[:] = napoleon.GoogleDocstring(text, GOOGLE_STYLE).lines()


def read_page(app, page, source):
    def with_files(link):
        """A site has no folders to show, so a link to one becomes links to its files."""
        target = (app.srcdir / page).parent / link[2]
        if not target.is_dir():
            return link[0]
        names = sorted(file.name for file in target.iterdir() if file.is_file())
        return f"{link[1]} ({', '.join(f'[`{name}`]({link[2]}/{name})' for name in names)})"

    source[0] = re.sub(r"\[([^\]]+)\]\(([\w./-]+)\)", with_files, source[0])
    if page == root_doc:
        linked = re.findall(r"\]\((docs/[\w-]+)\.md\)", source[0])
        present = sorted(f"docs/{file.stem}" for file in (app.srcdir / "docs").glob("*.md"))
        pages = dict.fromkeys(linked + present)
        source[0] += contents(":hidden:", ":caption: Manual", *pages)
        source[0] += contents(":hidden:", ":glob:", ":caption: Packages", "packages/*/README")
    elif page == "docs/api":
        source[0] += contents(":maxdepth: 1", *(f"api/{path}" for path in MODULES))
    elif Path(page).name == "README":
        source[0] += contents(":maxdepth: 1", "CHANGELOG")


def contents(*lines):
    return "\n".join(["\n```{toctree}", *lines, "```\n"])


def write_front_page(app, error):
    if app.builder.name == "html" and not error:
        shutil.copy(app.outdir / "README.html", app.outdir / "index.html")


def setup(app):
    app.connect("builder-inited", write_reference)
    app.connect("autodoc-process-docstring", read_docstring)
    app.connect("source-read", read_page)
    app.connect("build-finished", write_front_page)
