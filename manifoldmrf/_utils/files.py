"""Reading text files, and atomic writes."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from manifoldmrf._utils.errors import InputError

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def translate_read_errors(path: PathLike) -> Iterator[Path]:
    """Convert an OSError while reading `path` into an InputError that names it."""
    try:
        yield Path(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error


def read_bytes(path: PathLike, max_bytes: int) -> bytes:
    """The content of a file of at most `max_bytes`."""
    with translate_read_errors(path) as file:
        _check_size(file, max_bytes)
        return file.read_bytes()


def _check_size(path: Path, max_bytes: int) -> None:
    if (size := path.stat().st_size) > max_bytes:
        raise InputError(f"{path} has {size:,} bytes; the limit for this format is {max_bytes:,}")


def read_text(path: PathLike, max_bytes: int) -> str:
    """The text of a UTF-8 file, with universal newlines."""
    with translate_read_errors(path) as file:
        _check_size(file, max_bytes)
        try:
            return file.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise InputError(f"{path}, line {line}: this is not UTF-8 text; save it as UTF-8") from error


@contextlib.contextmanager
def _translate_write_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


@contextlib.contextmanager
def _create_scratch_file(path: PathLike) -> Iterator[tuple[Path, Path]]:
    target = Path(os.path.realpath(path))
    # The suffix stays last, since libraries choose the format by it.
    scratch = target.parent / f".partial-{secrets.token_hex(4)}{''.join(Path(path).suffixes[-2:])}"
    with _translate_write_errors(path):
        if target.exists() and not target.is_file():
            raise InputError(f"cannot write {path}: it is not a regular file")
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError(f"cannot write {path}: it is read-only")
        scratch.touch(exist_ok=False)
        try:
            yield scratch, target
        finally:
            scratch.unlink(missing_ok=True)


@contextlib.contextmanager
def atomic_output(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` in one step if the block succeeds."""
    with atomic_outputs([path]) as (scratch,):
        yield scratch


@contextlib.contextmanager
def atomic_outputs(paths: Sequence[PathLike], stale_paths: Iterable[Path] = ()) -> Iterator[list[Path]]:
    """Yield a scratch path for each of `paths`. No file changes unless the block succeeds.

    Then all of `paths` are replaced and `stale_paths` are deleted. An OSError is reported for `paths[0]`.
    """
    with contextlib.ExitStack() as stack:
        pairs = [stack.enter_context(_create_scratch_file(path)) for path in paths]
        with _translate_write_errors(paths[0]):
            yield [scratch for scratch, _ in pairs]
            for scratch, target in pairs:
                if target.exists():
                    shutil.copymode(target, scratch)
            for scratch, target in pairs:
                scratch.replace(target)
            for stale_path in stale_paths:
                stale_path.unlink(missing_ok=True)


def check_outputs(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike | None] = ()) -> None:
    """Raise an InputError for an output that is unwritable, or would replace an input or another output."""
    reserved_paths = [(path, "an input") for path in inputs if path is not None]
    for path in outputs:
        if path is None:
            continue
        with _create_scratch_file(path):
            for other, role in reserved_paths:
                if _is_same_file(path, other):
                    raise InputError(f"cannot write {path}: it is also {role}; choose another name")
        reserved_paths.append((path, "another output"))


def _is_same_file(first: PathLike, second: PathLike) -> bool:
    if Path(first).exists() and Path(second).exists():
        return Path(first).samefile(second)
    return os.path.realpath(first) == os.path.realpath(second)
