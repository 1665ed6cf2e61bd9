"""Sphinx's settings for `make docs`. The pages are plain Markdown, so that they read as well on a git host."""

project = "timeward"
extensions = ["myst_parser"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "docs/reference/*.md", "examples/README.md"]
myst_heading_anchors = 3
myst_enable_extensions = []
html_theme = "furo"
html_title = "timeward"
highlight_language = "text"

PARTS = {
    "Learn": ["docs/tutorial", "docs/concepts"],
    "How to": [
        *("docs/long-runs", "docs/fleet", "docs/batches", "docs/outage", "docs/moving"),
        *("docs/walkthrough", "docs/people", "docs/testing", "examples/README"),
    ],
    "Reference": [
        *("docs/reference/cli", "docs/reference/keys", "docs/reference/api", "docs/agent-file", "docs/python"),
        *("docs/failures", "docs/models", "docs/sandbox", "docs/files", "docs/operations", "docs/limits"),
    ],
    "The project": ["docs/benchmarks", "docs/internals", "CHANGELOG"],
}


def add_contents(_, name, source):
    if name == root_doc:
        for caption, pages in PARTS.items():
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{'\n'.join(pages)}\n```\n"


def setup(app):
    from pygments.lexers import TextLexer

    app.add_lexer("jsonl", TextLexer)
    app.connect("source-read", add_contents)
