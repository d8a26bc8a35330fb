"""The arguments' descriptions in a Google, NumPy or Sphinx docstring.

`docstring_parser` gives up on a whole text for one line that it cannot read. So it is handed one entry or
section at a time, under the title that it knows, and without the types, which the signature has.
"""

from __future__ import annotations

import re
import textwrap

from docstring_parser import DocstringStyle, ParseError, parse

_ARGUMENTS = r"(?:(?:Keyword |Other )?(?i:Args|Arguments|Params|Parameters)|Kwargs|Attributes)"
_TITLE = rf"(?:{_ARGUMENTS}|Returns?|Yields?|Raises|Exceptions|Except)"
_FIELD = "[:@](?:param|arg|key|attribute)"
_INDENTED = r"(?:\n+[ \t]+.*)*\n*"
# The sections that are for the programmer, or that go to the arguments. All else is kept.
_SECTIONS = re.compile(
    rf"^(?:{_TITLE}:[ \t]*${_INDENTED}"
    rf"|{_TITLE}[ \t]*\n-{{3,}}.*(?:\n(?!.+\n-{{3,}}).*)*\n*"
    rf"|{_FIELD}.*(?:\n(?![:@]|\.\. ).+)*{_INDENTED}"
    rf"|[:@](?:type|return|rtype|yield|raise|except).*{_INDENTED})",
    re.MULTILINE,
)
# Dedenting a docstring that opens with its title leaves the entries flush with it.
_FLUSH = re.compile(rf"^({_ARGUMENTS}:[ \t]*)((?=\n\S)(?:\n(?![A-Z][\w ]*:[ \t]*$).+)+)", re.MULTILINE)
_NAME = r"[\w*`\\]+"
_ENTRY = re.compile(
    rf"^((?:[-*] )?{_NAME}(?:, *{_NAME})*(?: \w+)?) *(?:[(\[].*?[)\]] *)?:(?!//)", re.MULTILINE
)
_TYPED_FIELD = re.compile(r"^([:@]\w+)[ \t][^:\n]*[ \t]([^\s:]+)[ \t]*:")


def read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """What is left for the tool's own description, and each argument's."""
    described: dict[str, str] = {}

    def take(section: re.Match[str]) -> str:
        pieces = _pieces(section[0])
        entries = [_entries(*piece) for piece in pieces]
        for names, description in (entry for each in entries for entry in each):
            for name in re.findall(r"\w+", names):
                described.setdefault(name, " ".join(description.split()))
        return "" if all(entries) else section[0]

    rest = _SECTIONS.sub(take, _FLUSH.sub(lambda found: found[1] + textwrap.indent(found[2], "    "), text))
    described = {name: description for name, description in described.items() if description}
    return (rest.strip() if described else text), described


def _pieces(section: str) -> list[tuple[str, DocstringStyle]]:
    """The parts of a section that may describe arguments, each as a docstring of its own."""
    title, _, body = section.partition("\n")
    if re.match(_FIELD, title):
        return [(":" + _TYPED_FIELD.sub(r"\1 \2:", section)[1:], DocstringStyle.REST)]
    if not re.match(_ARGUMENTS, title):
        return []
    if not title.rstrip().endswith(":"):
        return [("Parameters\n----------\n" + body.partition("\n")[2], DocstringStyle.NUMPYDOC)]
    lead, *cut = _ENTRY.split(textwrap.dedent(body))
    entries = [lead] * bool(lead.strip()) + [f"{a}:{b}" for a, b in zip(cut[::2], cut[1::2], strict=True)]
    return [("Args:\n    " + " ".join(entry.split()), DocstringStyle.GOOGLE) for entry in entries]


def _entries(text: str, style: DocstringStyle) -> list[tuple[str, str]]:
    try:
        docstring = parse(f"\n{text}", style)  # it dedents all but the first line
    except ParseError:
        return []
    return [(entry.arg_name, entry.description or "") for entry in docstring.params]
