"""The simple commands of a bash script, as tree-sitter's grammar of bash reads them."""

import re
import shlex
from collections.abc import Iterator

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_PLAIN = {
    "program", "list", "pipeline", "subshell", "compound_statement", "negated_command", "redirected_statement",
    "comment", "command", "command_name", "word", "number", "raw_string", "string", "string_content", "concatenation",
    "file_redirect", "file_descriptor",
}  # fmt: skip
"""All else, such as a substitution, a variable or a loop, does more than its words show."""
_TO_NO_FILE = re.compile(rb"\d*(?:[<>]&\s*\d+|[<>]&-|(?:&?>>?|<)\s*/dev/null)")
_READ_DIFFERENTLY = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]|[^\S \t\n]|\S\\\n|\n\\|(?:^|\s)\\[ \t]")
"""Where the grammar and bash itself may disagree."""
_EXPANDS = re.compile(rb"[{}$`]")


def simple_commands(script: str) -> tuple[list[list[str]], bool]:
    """The words of each simple command, and whether those are all that the script does."""
    root = Parser(Language(tree_sitter_bash.language())).parse(script.encode()).root_node
    nodes = list(_below(root))
    commands = [_words_of(node) for node in nodes if node.type == "command"]
    is_clear = not root.has_error and not _READ_DIFFERENTLY.search(script) and all(map(_is_plain, nodes))
    has_plain_names = all(words and not re.search(r"[\s*?\[]", words[0]) for words in commands)
    return commands, is_clear and has_plain_names


def _below(root: Node) -> Iterator[Node]:
    waiting = [root]
    while waiting:
        yield (node := waiting.pop())
        waiting += reversed(node.named_children)


def _is_plain(node: Node) -> bool:
    text = node.text or b""
    if node.type == "file_redirect":
        return bool(_TO_NO_FILE.fullmatch(text))
    if node.type == "word":
        return not _EXPANDS.search(text)
    if node.type == "string_content":
        return b"`" not in text and b"$(" not in text
    if node.type == "command":
        return _splits_the_same(node)
    if node.type == "compound_statement":
        return text.startswith(b"{")
    return node.type in _PLAIN


def _splits_the_same(command: Node) -> bool:
    """Whether a second reader finds the same words in a command."""
    if any(child.type == "file_redirect" for child in command.children):
        return False
    return _split((command.text or b"").replace(b"\\\n", b" ")) == _words_of(command)


def _words_of(command: Node) -> list[str]:
    parts = (*command.children_by_field_name("name"), *command.children_by_field_name("argument"))
    return [" ".join(_split(part.text or b"")) for part in parts]


def _split(text: bytes) -> list[str]:
    try:
        return shlex.split(text.decode(errors="replace"))
    except ValueError:
        return [text.decode(errors="replace")]
