"""The only HTML that the page inserts: Markdown and highlighted code, with all else escaped."""

import re
from functools import lru_cache
from html import escape

import pygments
from markdown_it import MarkdownIt
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

# Longer text is shown plain: parsing it would hold up every other conversation.
MAX_MARKDOWN = 50_000
MAX_HIGHLIGHTED = 30_000
# A model's text does not get to pick among Pygments' hundreds of lexers, some of them slow.
_LANGUAGES = re.compile(r"python|py|json|diff|sql|bash|sh|yaml|toml|js|javascript|html|xml|css")
_FORMATTER = HtmlFormatter(nowrap=True)


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("https://", "http://", "mailto:"))


def highlighted(code: str, language: str, _attributes: str = "") -> str:
    if len(code) > MAX_HIGHLIGHTED or not _LANGUAGES.fullmatch(language):
        return escape(code)
    return _highlighted(code, language)


@lru_cache(64)
def _highlighted(code: str, language: str) -> str:
    return pygments.highlight(code, get_lexer_by_name(language), _FORMATTER)


_PARSER = _Parser("js-default", {"html": False, "breaks": True, "highlight": highlighted})


def fenced_in(text: str) -> str:
    """Return the longest fenced block."""
    blocks = (
        token.content for token in _PARSER.parse(text[:MAX_MARKDOWN]) if token.type == "fence"
    )
    return max(blocks, key=len, default="")


def rendered(text: str) -> str:
    """Render Markdown as HTML. An image becomes a link, which loads nothing until followed."""
    if len(text) > MAX_MARKDOWN:
        return f"<pre>{escape(text)}</pre>"
    tokens = _PARSER.parse(text)
    for token in tokens:
        if style := token.attrs.pop("style", None):  # The page's policy allows no inline style.
            token.attrs["class"] = str(style).removeprefix("text-align:")
        for child in token.children or ():
            if child.type == "image":
                address = str(child.attrs["src"])
                link = f'<a href="{escape(address)}">{escape(child.content or address)}</a>'
                child.type, child.content = "html_inline", link
    html: str = _PARSER.renderer.render(tokens, _PARSER.options, {})
    return html.replace("<a href=", '<a target="_blank" rel="noopener noreferrer" href=')
