"""The simple commands in a line of shell, by tree-sitter's Bash grammar. Nothing is expanded or run."""

import re
from dataclasses import dataclass
from functools import lru_cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

# Stands in a word for what only running the shell would tell, such as `$HOME`.
UNKNOWN = "\0"

_BASH = Language(tree_sitter_bash.language())
_NOT_COMMANDS = {"test_command", "variable_assignment", "declaration_command", "file_redirect", "command_substitution"}
_LOOK_UP = re.compile(r"(?:\$\(|`)\s*(?:\S*/)?(?:which|command -v) ([\w.-]+)\s*[)`]")


@dataclass(frozen=True, slots=True, repr=False)
class Script:
    commands: tuple[tuple[str, ...], ...]  # The words of each, without quotes, variables and redirections.
    code: str  # The line without its comment, and with one space between tokens that blanks separate.
    comment: str


@lru_cache(16_384)
def read_script(line: str) -> Script:
    """Commands after a syntax error are left out, since there an argument could pass for a program."""
    source = line.encode()
    root = Parser(_BASH).parse(source).root_node
    commands: list[tuple[str, ...]] = []
    pending = [root]
    while pending and not (node := pending.pop()).is_error:
        # An unquoted URL falls apart at each &, and the rest of its query then looks like a command.
        in_url = re.fullmatch(rb"[^\s&]&", source[max(node.start_byte - 2, 0) : node.start_byte])
        if node.type == "command" and not in_url:
            commands.append(_words(node))
        elif node.type != "command" and node.type not in _NOT_COMMANDS:
            pending += reversed(node.children)
    last = root.children[-1] if root.children else root
    end = last.start_byte if last.type == "comment" else len(source)
    code = re.sub(r"""('[^']*'|"(?:\\.|[^"\\])*"|\\.)|[ \t]+""", lambda part: part[1] or " ", source[:end].decode())
    return Script(tuple(filter(None, commands)), code.strip(), source[end:].decode())


def _words(command: Node) -> tuple[str, ...]:
    if command.has_error:
        return ()
    nodes = [*command.children_by_field_name("name"), *command.children_by_field_name("argument")]
    # The grammar takes the words after a redirection for more of its targets.
    outer = command.parent
    while outer and outer.type != "redirected_statement" and outer.end_byte == command.end_byte:
        outer = outer.parent
    if outer and outer.type == "redirected_statement" and outer.children[0].end_byte == command.end_byte:
        for redirect in outer.children_by_field_name("redirect"):
            nodes += redirect.children_by_field_name("destination")[1:]
    words: list[str] = []
    for before, node in zip([None, *nodes], nodes, strict=False):
        joined = before is not None and before.end_byte == node.start_byte
        words.append((words.pop() if joined else "") + _value(node))
    return tuple(words)


def _value(node: Node) -> str:
    text = (node.text or b"").decode()
    match node.type:
        case "word" | "number":
            return re.sub(r"\\(.)", r"\1", text)
        case "raw_string":
            return text[1:-1]
        case "string":
            return _quoted(node)
        case "command_name" | "concatenation":
            return "".join(map(_value, node.children))
    return found[1] if (found := _LOOK_UP.fullmatch(text)) else UNKNOWN


def _quoted(string: Node) -> str:
    text, parts, position = string.text or b"", [], 1
    for child in string.named_children:
        if child.type != "string_content":
            # The grammar counts the blanks before an expansion as part of it.
            start = child.end_byte - len((child.text or b"").lstrip()) - string.start_byte
            parts += [text[position:start].decode(), UNKNOWN]
            position = child.end_byte - string.start_byte
    return re.sub(r'\\([$`"\\])', r"\1", "".join([*parts, text[position:-1].decode()]))
