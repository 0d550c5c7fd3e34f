"""Reading within limits, and writing so that a good file is never lost."""

import codecs
import gzip
import mmap
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import msgspec

from gamblerlab.errors import InputError

T = TypeVar("T")
PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]

MAX_JSON_BYTES = 8 << 30  # LVIS v1 train, the largest in common use, is about 1 GB.
MAX_TEXT_BYTES = 64 << 20
# A `.gz` is unpacked into memory, where a plain file is only mapped. Labels and results pack to
# between a third and a thirtieth of their size.
MAX_UNPACKED_BYTES, MAX_EXPANSION = 2 << 30, 100


def as_paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))


def file_stem(text: object) -> str:
    """A user's id or name as a safe part of a file name."""
    return re.sub(r"[^\w-]+", "_", str(text)).strip("_")[:48]


def short_names(paths: list[Path]) -> list[str]:
    """The least of each path that tells it from the others."""
    paths = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100
    bare = [path.with_name(path.name.removesuffix(".gz").removesuffix(".json")) for path in paths]
    for depth in range(1, max(len(path.parts) for path in paths) + 1):
        names = ["/".join(path.parts[-depth:]) for path in bare]
        if len(set(names)) == len(names):
            return names
    return [f"{path.name} ({at})" for at, path in enumerate(paths, 1)]


def _check_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{path} is larger than the limit of {limit >> 20:,} MB for such a file.")


def read_bytes(path: Path) -> bytes:
    """Read a small file: labels of one image, a split list or settings."""
    _check_size(path, path.stat().st_size, MAX_TEXT_BYTES)
    return path.read_bytes()


def read_text(path: Path) -> str:
    try:
        text = read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}). Save it so.") from error
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text: it holds zero bytes, as UTF-16 does.")
    return text


def map_json(path: Path) -> memoryview:
    """The bytes of a JSON file, or of a `.gz` of one, less any byte-order mark."""
    if not path.is_file():
        raise InputError(f"{path} does not exist, or is not a file.")
    if path.stat().st_size == 0:
        raise InputError(f"{path} is empty.")
    _check_size(path, path.stat().st_size, MAX_JSON_BYTES)
    if path.suffix.lower() == ".gz":
        view = memoryview(_gunzip(path))
    else:
        with path.open("rb") as file:
            view = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return view[3:] if bytes(view[:3]) == codecs.BOM_UTF8 else view


def _gunzip(path: Path) -> bytearray:
    limit = min(MAX_UNPACKED_BYTES, max(MAX_TEXT_BYTES, MAX_EXPANSION * path.stat().st_size))
    advice = "If it really holds labels or results, unpack it first."
    content = bytearray()
    try:
        with gzip.open(path) as file:
            while block := file.read(1 << 24):
                content += block
                _check_size(path, len(content), MAX_JSON_BYTES)
                if len(content) > limit:
                    raise InputError(
                        f"{path} unpacks to more than the limit of {limit >> 20:,} MB for a gzip "
                        f"file of its size. {advice}"
                    )
    except MemoryError:
        raise InputError(f"{path} unpacks to more than fits in memory. {advice}") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file: {error}.") from error
    return content


def decode_json(path: Path, content: memoryview, shape: type[T], expected: str) -> T:
    """Decode `content` as `shape`. Numbers may be quoted, and whole numbers may end in `.0`."""
    try:
        return msgspec.json.decode(content, type=shape, strict=False)
    except msgspec.ValidationError as error:
        cause = "holds an infinite number" if "out of range" in str(error) else f"is not {expected}"
        raise InputError(f"{path} {cause}: {error}.") from error
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply to be {expected}.") from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        position = re.search(r"byte (\d+)\)", str(error))
        at = int(position[1]) if position else 0
        near = f" Near: {bytes(content[max(at - 50, 0) : at + 20])!r}" if position else ""
        if re.search(rb"NaN|Infinity", bytes(content[max(at - 2, 0) : at + 10])):
            raise InputError(f"{path} holds a NaN or infinite number.{near}") from error
        raise InputError(f"{path} is not valid UTF-8 JSON: {error}.{near}") from error


def read_json(path: Path, shape: type[T], expected: str) -> T:
    return decode_json(path, map_json(path), shape, expected)


def plain(value: Any) -> Any:
    """With lists and Python's numbers in place of arrays, tensors and their scalars."""
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def convert(origin: object, value: Any, shape: type[T], expected: str) -> T:
    """Data in memory as `shape`, by the rules of `decode_json`. It may hold arrays and tensors."""
    with suppress(msgspec.ValidationError):
        return msgspec.convert(value, shape, strict=False)
    try:
        value = plain(value)
        return msgspec.convert(value, shape, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{origin} is not {expected}: {error}.") from error


def claim_file(path: Path, *, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Check, before any work is done, that writing `path` would destroy nothing unasked."""
    if not path.exists():
        return
    if any(source.exists() and path.samefile(source) for source in inputs):
        raise InputError(f"{path} is an input. Choose another --out.")
    if not path.is_file():
        raise InputError(f"{path} is not a plain file. Give --out a file name.")
    if not overwrite:
        raise InputError(f"{path} exists. Choose another --out, or pass --overwrite.")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def write_json(path: Path, value: Any, indent: int = 0) -> None:
    """Write `value`, with NaN as `null`."""
    content = msgspec.json.encode(value)
    write_bytes(path, (msgspec.json.format(content, indent=indent) if indent else content) + b"\n")
