"""Writes docs/reference.md from the docstrings: ``python scripts/reference.py [other file]``.

It reads the source with griffe and imports none of it, so it needs no build, and the page does not
depend on the version of Python. A name is public if it is in its module's ``__all__``.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe

ROOT = Path(__file__).resolve().parents[1]
PACKAGE: Any = griffe.load("fastanchors", search_paths=[ROOT], allow_inspection=False)
DROP_INS = [module for _, module in sorted(PACKAGE["compat"].modules.items()) if module.exports]
MODULES = [PACKAGE, PACKAGE["video_rpn"], *DROP_INS]
NAMES = (griffe.ExprName, griffe.ExprAttribute)
WIDTH = 100

OPENING = """\
<!-- Written by scripts/reference.py. Edit the docstrings, and run it again. -->

# API reference

This page has the signature and the docstring of every public name. The [API](api.md) page shows how
they fit together, the [rules](rules.md) hold for all of them, and the [glossary](glossary.md)
explains the words.

In shapes, N counts images, P anchors or boxes, G ground-truth boxes, A anchors per cell, C classes
and T frames. T is 1 unless boxes are *tubes*, which hold one object's boxes in T frames of a video.
A box's *corners* are (x1, y1, x2, y2), and its *centre form* is (cx, cy, w, h). A size is (height,
width). The short names in signatures are spelled out under [types](#types)."""


def exported(module: Any) -> dict[str, Any]:
    """By title, which is a name's path from the package."""
    items = [module[name] for name in sorted(module.exports, key=lambda name: (name.lower(), name))]
    return {item.path.removeprefix("fastanchors."): item for item in items}


def methods(title: str, kind: Any) -> dict[str, Any]:
    """A class's public methods, properties and named constructors, by title."""
    found = {}
    for name, member in kind.all_members.items() if kind.is_class else ():
        value = getattr(member, "value", None)
        if isinstance(value, griffe.ExprCall) and str(value.function) == "classmethod":
            member = defined(value.arguments[0])
        if not name.startswith("_") and (member.is_function or "property" in member.labels):
            found[f"{title}.{name}"] = member
    return found


def defined(expression: Any) -> Any:
    """The object of this package that an expression names, if any."""
    if isinstance(expression, NAMES) and expression.canonical_path.startswith("fastanchors."):
        found = PACKAGE.modules_collection[expression.canonical_path]
        return found.final_target if found.is_alias else found
    return None


def parameters(item: Any) -> list[Any]:
    if item.is_class and "NamedTuple" in map(str, item.bases):
        kind = griffe.ParameterKind.positional_or_keyword
        return [
            griffe.Parameter(name, annotation=field.annotation, default=field.value, kind=kind)
            for name, field in item.attributes.items()
            if "property" not in field.labels
        ]
    return [each for each in item.parameters if each.name not in ("self", "cls")]


def link(text: str, heading: str) -> str:
    fragment = re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
    return f"[`{text}`](#{fragment})"


class Page:
    def __init__(self) -> None:
        self.items = {title: item for module in MODULES for title, item in exported(module).items()}
        for title, item in list(self.items.items()):
            self.items |= methods(title, item)
        self.types: dict[str, str] = {}

    def text(self) -> str:
        twin = PACKAGE["reference"]  # its functions only repeat their namesakes' contracts
        rows = [
            f"| {link(module.path, module.path)} | {self.links(exported(module))} |"
            for module in MODULES
        ]
        rows.append(f"| {link(twin.path, twin.path)} | the same functions in plain PyTorch |")
        blocks = [OPENING, "\n".join(["| Module | Names |", "| --- | --- |", *rows])]
        for module in MODULES:
            blocks += [f"## {module.path}", *self.prose(module.path, module)]
            for title, item in exported(module).items():
                blocks += self.entry("###", title)
                for method in methods(title, item):
                    blocks += self.entry("####", method)
        blocks += [f"## {twin.path}", *self.prose(twin.path, twin)]
        blocks.append(f"It has {self.links(sorted(twin.exports))}.")
        types = "\n".join(f"{name} = {value}" for name, value in sorted(self.types.items()))
        return "\n\n".join([*blocks, "## Types", f"```python\n{types}\n```"]) + "\n"

    def heading(self, title: str) -> str:
        """Fragments ignore case, and would confuse ``Detections`` with ``detections``."""
        return f"class {title}" if self.items[title].is_class else title

    def links(self, titles: Any) -> str:
        return ", ".join(link(title.rpartition(".")[2], self.heading(title)) for title in titles)

    def entry(self, level: str, title: str) -> Iterator[str]:
        yield f"{level} {self.heading(title)}"
        if not self.items[title].is_attribute:
            yield f"```python\n{self.signature(title.rpartition('.')[2], self.items[title])}\n```"
        yield from self.prose(title, self.items[title])

    def signature(self, name: str, item: Any) -> str:
        if item.is_class and not parameters(item):
            bases = [base.canonical_path for base in item.bases if not defined(base)]
            return f"class {name}({', '.join(bases)})"
        parts: list[str] = []
        for parameter in parameters(item):
            stars = {"variadic positional": "*", "variadic keyword": "**"}
            text = stars.get(parameter.kind.value, "") + parameter.name
            if parameter.kind.value == "keyword-only" and not any(p[0] == "*" for p in parts):
                parts.append("*")
            if parameter.annotation:
                text += f": {self.code(parameter.annotation)}"
            if parameter.default is not None and text[0] != "*":
                text += f" = {self.code(parameter.default)}"
            parts.append(text)
        end = ")" if item.is_class else f") -> {self.code(item.returns)}"
        line = f"{name}({', '.join(parts)}{end}"
        if len(line) <= WIDTH:
            return line
        return "\n".join([f"{name}(", *[f"    {part}," for part in parts], end])

    def code(self, expression: Any) -> str:
        """With constants replaced by their values. Short names of types are noted for the end."""
        if isinstance(expression, str):
            return expression.replace("'", '"')
        named = defined(expression)
        if named is None:
            is_name = isinstance(expression, NAMES)
            return (
                str(expression)
                if is_name
                else "".join(map(self.code, expression.iterate(flat=False)))
            )
        if named.is_attribute:
            if str(named.annotation) != "TypeAlias" and not str(named.value).startswith("TypeVar("):
                return self.code(named.value)
            note = f"  # {named.docstring.value}" if named.docstring else ""
            self.types[named.name] = self.code(named.value) + note
        return named.name

    def prose(self, title: str, item: Any) -> Iterator[str]:
        if not item.docstring:
            sys.exit(f"{title} is public, and needs a docstring")
        for section in item.docstring.parse("google", warnings=False, returns_multiple_items=False):
            name = section.kind.value.capitalize()
            if name == "Text":
                yield self.markdown(title, section.value)
            elif name == "Returns":
                yield f"**Returns:** {self.markdown(title, section.value[0].description)}"
            else:
                rows = [
                    f"- `{getattr(each, 'name', None) or each.annotation}`: "
                    + self.markdown(title, each.description).replace("\n", "\n  ")
                    for each in section.value
                ]
                yield "\n".join([f"**{name}:**\n", *rows])

    def markdown(self, title: str, text: str) -> str:
        """A role such as :func:`nms` leads to the nearest name: in the class, module or package."""

        def nearest(role: re.Match[str]) -> str:
            name, scopes = role[1].removeprefix("fastanchors."), title.split(".")
            for depth in range(len(scopes) if name == role[1] else 0, -1, -1):
                if (target := ".".join([*scopes[:depth], name])) in self.items:
                    return link(role[1], self.heading(target))
            sys.exit(f"{title}'s docstring refers to {role[1]}, which is not public")

        text = re.sub(r"``(.+?)``", r"`\1`", text, flags=re.DOTALL)
        return re.sub(r":(?:func|class|meth|data):`([\w.]+)`", nearest, text)


if __name__ == "__main__":
    file = Path(sys.argv[1]) if sys.argv[1:] else ROOT / "docs" / "reference.md"
    file.write_text(Page().text(), encoding="utf-8")
