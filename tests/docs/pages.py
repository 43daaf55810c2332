"""The manual's Markdown, parsed."""

from markdown_it import MarkdownIt

from tests.support.process import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def tokens(page):
    """Every token of a page, with the inline ones after their block."""
    parser = MarkdownIt("commonmark").enable("table")
    for token in parser.parse(page.read_text(encoding="utf-8")):
        yield token
        yield from token.children or ()


def block(page, beginning):
    """The one code block of a page that begins so."""
    fences = (token.content for token in tokens(ROOT / page) if token.type == "fence")
    [found] = [text for text in fences if text.startswith(beginning)]
    return found
