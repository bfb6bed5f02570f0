"""Rewrites the C++ of a row as Python. It knows the two syntaxes, and nothing of PyTorch."""

import ast
import keyword
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROWS = Path(__file__).resolve().parents[2] / "tests/ops/table/rows"

TOKEN = re.compile(
    r'"[^"]*"|\.?\d[\w\']*\.?\d*(?:[ep][-+]?\d+)?|\w+(?:::\w+)*|<<|>>|&&|\|\||[-+*/%<>=!]=|\S'
)
CLOSING = {"(": ")", "[": "]", "{": "}"}
WORDS = {"true": "True", "false": "False", "std::nullopt": "None", "!": "~", "&&": "&", "||": "|"}
LISTS = ("Variables", "Shape", "Dims")
ASSIGNMENTS = {"=": "copy_", "+=": "add_", "-=": "sub_", "*=": "mul_", "/=": "div_"}


@dataclass
class Group:
    """A pair of brackets, and what they hold."""

    opening: str
    items: list["str | Group"]


Items = list[str | Group]


def parse(code: str) -> Items:
    def until(closing: str | None, tokens: Iterator[str]) -> Items:
        items: Items = []
        for token in tokens:
            if token == closing:
                break
            items.append(Group(token, until(CLOSING[token], tokens)) if token in CLOSING else token)
        return items

    return until(None, iter(TOKEN.findall(re.sub(r"//.*|/\*.*?\*/", "", code))))


def split(items: Items, separator: str) -> list[Items]:
    parts: list[Items] = [[]]
    for item in items:
        if item == separator:
            parts.append([])
        else:
            parts[-1].append(item)
    return [part for part in parts if part]


def word(token: str) -> str:
    """An enumerator becomes a string, and `linalg::inv` an attribute."""
    *scopes, name = token.split("::")
    if token in WORDS:
        return WORDS[token]
    if scopes == ["DType"]:
        return f"torch.{name.replace('boolean', 'bool')}"
    if scopes and scopes[-1][0].isupper() and scopes != ["Device"]:
        return repr(name)
    if keyword.iskeyword(token) and token != "return":
        return f"{token}_"
    return ".".join([*scopes, name]).replace("'", "")


def keywords(items: Items) -> str | None:
    """`{.dim = 1}` as `dim=1`, or None for anything else."""
    match items:
        case [Group("{", [".", str(), "=", *_] as fields)]:
            return ", ".join(f"{field[1]}={expression(field[3:])}" for field in split(fields, ","))
        case [str(name)] if name in constants():
            return keywords(constants()[name])
    return None


def expression(items: Items) -> str:
    for i, item in enumerate(items):
        if isinstance(item, str) and item in ASSIGNMENTS:
            target, value = expression(items[:i]), expression(items[i + 1 :])
            return f"({target}).{ASSIGNMENTS[item]}({value})"
    text = ""
    for before, item in zip(["", *items], items, strict=False):
        match item:
            case Group("{", inner):
                parts = "".join(f"{expression(part)}, " for part in split(inner, ","))
                text += f"({parts})" if parts else "None"
            case Group("(", []) if before in ("dtype", "device", "shape"):
                pass
            case Group(opening, inner):
                parts = ", ".join(keywords(part) or expression(part) for part in split(inner, ","))
                text += opening + parts + CLOSING[opening]
            case str() if before != "." and item in constants():
                text += f"({expression(constants()[item])})"
            case str() if item not in LISTS:
                text += f" {word(item)}"
    return text.strip()


def statement(items: Items) -> str:
    match items:
        case ["return", *value]:
            return f"return {expression(value)}"
        case ["const", str(), str(name), Group("{", _)] if name in constants():
            return "pass"
        case ["const", "auto", Group("[", names), "=", *value]:
            return f"{expression(names)} = {expression(value)}"
        case ["const", str(), str(name), "=", *value] | ["Variable", str(name), "=", *value]:
            return f"{word(name)} = {expression(value)}"
    for i, item in enumerate(items):
        if isinstance(item, str) and item in ASSIGNMENTS:
            match items[i - 1]:
                case Group("[", _) | str():
                    return f"{expression(items[:i])} {item} {expression(items[i + 1 :])}"
    return expression(items)


def function(name: str, parameters: list[str], lines: list[str]) -> str:
    """The source of a function, in normal form. Raises SyntaxError for C++ that is beyond this."""
    body = "".join(f"    {line}\n" for line in lines)
    return ast.unparse(ast.parse(f"def {name}({', '.join(parameters)}):\n{body}"))


def row(text: str) -> str:
    """A function `row(x)`. Only the statement of an UPDATE mentions `y`."""
    if re.search(r"\by\b", text):
        lines = [statement(part) for part in split(parse(text), ";")]
        return function("row", ["x"], ["y = x[0].clone()", *lines, "return y"])
    return function("row", ["x"], [f"return {expression(parse(text))}"])


@cache
def sources() -> str:
    return "\n".join(path.read_text() for path in sorted(ROWS.glob("*.cpp")))


@cache
def constants() -> dict[str, Items]:
    """The files' constants and named options, whose values stand in wherever they are used."""
    pattern = r"(?:^constexpr [\w:]+|const \w+Options) (\w+)(?: = |(?=\{))([^;]*);"
    found = re.findall(pattern, sources(), re.MULTILINE)
    return {name: parse(value) for name, value in found}


def helper(name: str) -> str | None:
    """The function of that name in the rows' files, if there is one."""
    start = re.search(rf"^\w[\w:<>, ]* {name}(?=\()", sources(), re.MULTILINE)
    match parse(sources()[start.end() :])[:2] if start else None:
        case [Group("(", declared), Group("{", body)]:
            parameters = []
            for parameter in split(declared, ","):
                typed, *default = split(parameter, "=")
                parameters.append("=".join(map(expression, [typed[-1:], *default])))
            return function(name, parameters, [statement(part) for part in split(body, ";")])
    return None
