"""The header of a PLY file: which tables follow, and how their rows are laid out."""

from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np

from splatserve.scene.errors import ModelError, quoted

_MAX_HEADER_BYTES = 1 << 20
_BYTE_ORDERS = {"binary_little_endian": "<", "binary_big_endian": ">"}
_SCALAR_TYPES = {
    **dict.fromkeys(("char", "int8"), "i1"),
    **dict.fromkeys(("uchar", "uint8"), "u1"),
    **dict.fromkeys(("short", "int16"), "i2"),
    **dict.fromkeys(("ushort", "uint16"), "u2"),
    **dict.fromkeys(("int", "int32"), "i4"),
    **dict.fromkeys(("uint", "uint32"), "u4"),
    **dict.fromkeys(("float", "float32"), "f4"),
    **dict.fromkeys(("double", "float64"), "f8"),
}


@dataclass
class Element:
    """A table of `count` rows."""

    name: str
    count: int
    scalars: dict[str, str] = field(default_factory=dict)  # property name to NumPy type
    has_lists: bool = False

    def row_type(self) -> np.dtype[np.void]:
        if self.has_lists:
            raise ModelError(
                f"its element {quoted(self.name)} has a list property, "
                "which is supported only after the vertices"
            )
        return np.dtype(list(self.scalars.items()))


def read_header(file: BinaryIO) -> list[Element]:
    """The elements of a binary PLY in file order. Leaves `file` at the first row."""
    lines = _read_lines(file)
    byte_order = _byte_order(lines)
    elements: list[Element] = []
    for words in lines:
        match words:
            case [] | ["ply"] | ["format" | "comment" | "obj_info", *_]:
                pass
            case ["element", name, count] if count.isdecimal() and len(count) <= 20:
                elements.append(Element(name, int(count)))
            case ["property", "list", _, _, _] if elements:
                elements[-1].has_lists = True
            case ["property", kind, name] if elements and kind in _SCALAR_TYPES:
                if name in elements[-1].scalars:
                    raise ModelError(f"its header declares the property {quoted(name)} twice")
                elements[-1].scalars[name] = byte_order + _SCALAR_TYPES[kind]
            case _:
                raise ModelError(
                    f"its header has a line that is not PLY: {quoted(' '.join(words))}"
                )
    return elements


def _read_lines(file: BinaryIO) -> list[list[str]]:
    lines: list[list[str]] = []
    while line := file.readline(_MAX_HEADER_BYTES - file.tell()):
        words = [word.decode("latin-1") for word in line.split()]  # comments use any encoding
        if words == ["end_header"]:
            return lines
        lines.append(words)
    raise ModelError("its header has no end_header line; the file is cut short or damaged")


def _byte_order(lines: list[list[str]]) -> str:
    match next((words[1:] for words in lines if words[:1] == ["format"]), []):
        case [encoding, "1.0"] if encoding in _BYTE_ORDERS:
            return _BYTE_ORDERS[encoding]
        case ["ascii", _]:
            raise ModelError("it is an ASCII PLY, which is not supported; export a binary PLY")
        case words:
            raise ModelError(
                f"its format is {quoted(' '.join(words))}, not 'binary_little_endian 1.0' "
                "or 'binary_big_endian 1.0'"
            )
