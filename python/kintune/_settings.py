"""The keywords that say what a model's inputs are, as the options that the library takes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ._library import StrPath, encode

# 128, or a range: (1, 512), range(1, 513), "1..512", or "1..512@64,128" with typical values.
Size = int | tuple[int, int] | range | str
Dims = Mapping[str, Size]
Shapes = Mapping[str, Sequence[Size]]


def _size_text(size: Size) -> str:
    if isinstance(size, range):
        if size.step != 1 or not size:
            raise ValueError(f"{size} must have a step of 1 and at least one value")
        return f"{size[0]}..{size[-1]}"
    if isinstance(size, (tuple, list)):
        if len(size) != 2:
            raise ValueError(f"{size} must be a range's least and greatest value")
        return f"{size[0]}..{size[1]}"
    return str(size)


def import_settings(
    shapes: Shapes | None, dims: Dims | None, constants: Mapping[str, StrPath] | None
) -> Iterator[tuple[str, object]]:
    for name, shape in (shapes or {}).items():
        yield "shape", f"{name}:[{','.join(map(_size_text, shape))}]"
    for name, size in (dims or {}).items():
        yield "dim", f"{name}={_size_text(size)}"
    for name, path in (constants or {}).items():
        yield "const", f"{name}={encode(path).decode(errors='surrogateescape')}"
