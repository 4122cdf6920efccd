"""Pickled dicts of arrays, read without Python's unpickler.

The opcodes are followed here, and a call is only written down, so nothing is imported or run.
NumPy's own rebuilding functions are left out too: they trust the sizes and flags that they get.
"""

import pickletools
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from swarmfield.errors import InputError

_ALLOWED = re.compile(
    r"numpy\.(ndarray|dtype|_?core\.(multiarray\.(_reconstruct|scalar)|numeric\._frombuffer))"
    r"|_codecs\.encode|(builtins|__builtin__)\.(set|frozenset|bytes)"
    r"|pathlib(\._local)?\.(Posix|Windows)Path"
)
_LITERAL = re.compile(r"((SHORT_)?BIN)?(INT|FLOAT|UNICODE|BYTES|STRING)\d?|LONG[14]?|BYTEARRAY8")
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_MOST_OPCODES = 2_000_000  # an array takes about twenty, whatever its size


@dataclass(eq=False, repr=False)
class _Call:
    name: str
    arguments: Any = None
    state: Any = None


def load_dict(source: str, data: bytes) -> dict[str, Any]:
    """The dict, alone or as `numpy.save` wraps it. Pass the values that are wanted to `plain`."""
    held = _follow(source, data)
    if isinstance(held, _Call) and held.name == "_reconstruct" and held.state[1] == ():
        [held] = held.state[4]
    if not isinstance(held, dict):
        raise _refusal(source, "something other than a dict")
    return {key: value for key, value in held.items() if isinstance(key, str)}


def load_list(source: str, data: bytes) -> list[Any]:
    """A list of texts or numbers, or of tuples of those, as pandas keeps its columns' labels."""
    return [plain(item) for item in _follow(source, data)]


def plain(value: Any, nested: bool = False) -> Any:
    """An array, a number, a text or a flat list of those. Anything else is None."""
    if isinstance(value, list | tuple):
        return None if nested else [plain(item, nested=True) for item in value]
    if not isinstance(value, _Call):
        return value if isinstance(value, str | int | float) else None
    if value.name == "scalar":
        return _array(value.arguments[1], value.arguments[0], (), "C", most=1024).item()
    if value.name == "_frombuffer" and not nested:
        if len(value.arguments) == 5:  # the axes are stored in another order
            data, dtype, shape, _, axes = value.arguments
            return _array(data, dtype, shape, "C").transpose(axes)
        return _array(*value.arguments[:4])
    if value.name == "_reconstruct" and not nested:
        _, shape, dtype, fortran, data = value.state
        if isinstance(data, list):
            return plain(data)
        return _array(data, dtype, shape, "F" if fortran else "C")
    return None


def _array(data: Any, dtype: _Call, shape: Any, order: Any, most: int | None = None) -> Any:
    if isinstance(data, _Call):  # how protocol 2 writes bytes
        data = data.arguments[0][:most].encode("latin-1") if data.arguments else b""
    code = dtype.state[1] + dtype.arguments[0]
    if not re.fullmatch(r"[<>|=][biufSU]\d{1,4}", code):
        raise ValueError("an array holds neither numbers nor text")
    return np.frombuffer(data[:most], code).reshape(shape, order=order)


def _follow(source: str, data: bytes) -> Any:
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}

    def since(start: int) -> list[Any]:
        items, stack[start:] = stack[start:], []
        return items

    for count, (opcode, argument, _) in enumerate(pickletools.genops(data)):
        if count > _MOST_OPCODES:
            raise _refusal(source, f"more than the limit of {_MOST_OPCODES:,} parts")
        match name := opcode.name:
            case "PROTO" | "FRAME" | "STOP" | "READONLY_BUFFER":
                pass
            case "MARK":
                marks.append(len(stack))
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "EMPTY_DICT":
                stack.append({})
            case "EMPTY_LIST" | "EMPTY_SET":
                stack.append([])
            case "LIST":
                stack.append(since(marks.pop()))
            case "TUPLE" | "FROZENSET" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(since(-int(name[-1]) if name[-1].isdigit() else marks.pop())))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = since(-1 if name == "APPEND" else marks.pop())
                stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items = since(-2 if name == "SETITEM" else marks.pop())
                pairs = zip(items[::2], items[1::2], strict=True)
                # Hashing a key of nested tuples could take for ever.
                stack[-1].update(pair for pair in pairs if isinstance(pair[0], str))
            case "GLOBAL" | "STACK_GLOBAL":
                path = ".".join(argument.split() if argument else since(-2))
                if not _ALLOWED.fullmatch(path):
                    raise _refusal(source, f"the Python object {path[:60]}")
                stack.append(_Call(path.rpartition(".")[2]))
            case "REDUCE":
                function, arguments = since(-2)
                stack.append(_Call(function.name, arguments))
            case "BUILD":
                state = stack.pop()
                stack[-1].state = state
            case _ if name in _CONSTANTS or _LITERAL.fullmatch(name):
                stack.append(_CONSTANTS.get(name, argument))
            case _:
                raise _refusal(source, f"the instruction {name}")
    return stack.pop()


def _refusal(source: str, what: str) -> InputError:
    return InputError(
        f"{source} is pickled and holds {what}. Only a dict of arrays, numbers and text is "
        "opened, since other objects could run code. Give the tracker's h5 or CSV export."
    )
