"""Writes api.md from the docstrings: ./run docs/write_api.py"""

import dataclasses
import enum
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax_spgpu as spgpu
from jax_spgpu._matrix import Matrix
from jax_spgpu._storage import Storage, Transposable

PAGE = Path(__file__).with_name("api.md")
OPERATORS = ("__matmul__", "__mul__", "__add__")


def signature(name: str, function: Any) -> str:
    """Without annotations, whose text changes with JAX."""
    given = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in given if p.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def text(thing: Any) -> str:
    """The docstring, with its sections as lists."""
    if not (docstring := inspect.getdoc(thing)):
        raise ValueError(f"{thing} has no docstring")
    docstring = re.sub(r"^(Args|Attributes):$", "", docstring, flags=re.MULTILINE)
    docstring = re.sub(r"^Returns:\n +", "Returns ", docstring, flags=re.MULTILINE)
    docstring = re.sub(r"^ {4}([\w, ]+): ", r"- `\1`: ", docstring, flags=re.MULTILINE)
    return re.sub(r"\n{3,}", "\n\n", re.sub(r"^ {8}", "  ", docstring, flags=re.MULTILINE))


def members(cls: type) -> Iterator[str]:
    """A list item for each that the class itself defines."""
    for name, member in vars(cls).items():
        if name in OPERATORS:
            yield f"- {text(member)}"
        elif not name.startswith(("_", "tree_")) or name == "__call__":
            if isinstance(member, property):
                yield f"- `{name}`: {text(member)}"
            elif callable(member):
                body = re.sub(r"\n(?=.)", "\n  ", text(getattr(cls, name)))
                yield f"- `{signature(name, getattr(cls, name))}`: {body}"


def describe(name: str, thing: Any) -> Iterator[str]:
    if not inspect.isclass(thing):
        yield from (f"### `{signature(name, thing)}`", text(thing))
        return
    yield f"### `{signature(name, thing) if thing is spgpu.Assembler else name}`"
    yield text(thing)
    if issubclass(thing, enum.Enum):
        yield ", ".join(f"`{member.name}`" for member in thing)
    elif fields := getattr(thing, "_fields", None):
        yield ", ".join(f"`{field}`" for field in fields)
    elif thing is spgpu.runtime.DeviceInfo:
        yield ", ".join(f"`{field.name}`" for field in dataclasses.fields(thing))
    elif listed := "\n".join(members(thing)):
        yield "\n".join([listed, *members(Transposable)]) if thing is spgpu.Sharded else listed


def paragraphs() -> Iterator[str]:
    yield "# API reference\n\n<!-- Written by write_api.py from the docstrings. -->"
    for module in spgpu, spgpu.linalg, spgpu.runtime, spgpu.interop:
        yield from (f"## `{module.__name__}`", text(module))
        things = {name: getattr(module, name) for name in module.__all__}
        for name in sorted(things, key=lambda name: inspect.isclass(things[name])):
            if callable(things[name]):
                yield from describe(name, things[name])
        if module is spgpu:
            yield from ("### On both `HELL` and `ELL`", text(Matrix))
            classes = Storage, Matrix, Transposable
            yield "\n".join(item for cls in classes for item in members(cls))


def page() -> str:
    return "\n\n".join(paragraphs()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
