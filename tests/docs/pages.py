"""The manual's Markdown, parsed."""

from itertools import zip_longest

from markdown_it import MarkdownIt

from tests.support.process import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")])


def tokens(page):
    """Every token of a page, with the inline ones after their block."""
    parser = MarkdownIt("commonmark").enable("table")
    for token in parser.parse(page.read_text(encoding="utf-8")):
        yield token
        yield from token.children or ()


def python_examples(page):
    """Each Python block of a page, with the text block after it, which is what it prints."""
    fences = [token for token in tokens(ROOT / page) if token.type == "fence"]
    for fence, following in zip_longest(fences, fences[1:]):
        if fence.info == "python":
            prints = following is not None and following.info == "text"
            yield fence.content, following.content if prints else ""


def block(page, beginning):
    """The one code block of a page that begins so."""
    fences = (token.content for token in tokens(ROOT / page) if token.type == "fence")
    [found] = [text for text in fences if text.startswith(beginning)]
    return found
