"""The on-disk cache of build products.

    directory()/tilec-builds/        private to the user; nothing outside it is ever written or removed
        KIND-DIGEST/                 an entry: the product, what it was made from, and the product's checksum
        KIND-DIGEST.RANDOM.partial/  an entry being built, renamed once it is whole
        KIND-DI.lock                 held while building or removing any entry whose name starts like this

A digest starts with that of the entry's key, and ends with that of the tool that built it.
Readers take no lock. The locks are the operating system's, so they die with their holder; entries share them so that
their number is bounded, and kinds do not, so that building one kind may fetch another.
"""

import contextlib
import grp
import hashlib
import os
import pwd
import re
import shutil
import stat
import tempfile
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import platformdirs

from tilec_runtime.errors import ToolchainError

MAX_BYTES = 1 << 30
ADVICE = "set TILEC_CACHE_DIR to a directory of your own that is writable, has free space and allows execution"

# Measuring the cache visits every file, which is too slow to do after every build.
_SECONDS_BETWEEN_TRIMS = 60
_RECORD = "record"
_KEY_DIGITS, _TOOL_DIGITS = 24, 8
_ENTRY_NAME = re.compile(r"[a-z]+-[0-9a-f]{32}(\.\w+\.partial)?")


def directory() -> Path:
    return Path(os.environ.get("TILEC_CACHE_DIR") or platformdirs.user_cache_dir("tilec")).expanduser().absolute()


def fetch(kind: str, key: Sequence[str], product: str, build: Callable[[Path], None], tool: Sequence[str] = ()) -> Path:
    """The path of an intact file named `product`, which `build(path)` writes unless `tool` has made it for `key`."""
    with _reporting_failures():
        entry = _private_store() / _name(kind, key, tool)
        if not _is_intact(entry / product):
            with _lock(entry):
                if not _is_intact(entry / product):
                    _publish(entry, product, build)
            _tidy(keep=entry)
    _mark_used(entry)
    return entry / product


def built_by_any_tool(kind: str, key: Sequence[str], product: str) -> Path | None:
    """The file that `fetch` has left for `key`, whichever tool built it. Of several, the one that was used last."""
    with _reporting_failures():
        entries = _private_store().glob(_name(kind, key)[:-_TOOL_DIGITS] + "?" * _TOOL_DIGITS)
        for entry in sorted(entries, key=_last_use, reverse=True):
            if _is_intact(entry / product):
                _mark_used(entry)
                return entry / product
    return None


def recall(kind: str, key: Sequence[str]) -> bytes | None:
    """What `remember` was last given for `key`. A cache that does not work holds nothing."""
    with contextlib.suppress(OSError, ToolchainError):
        entry = _store() / _name(kind, key)
        data = (entry / _RECORD).read_bytes()
        if _private_store() and (entry / "checksum").read_bytes() == _checksum_of([data]):
            _mark_used(entry)
            return data
    return None


def remember(kind: str, key: Sequence[str], data: bytes) -> None:
    """Stores data under `key`, with no lock: of two writers either may win, and a reader may find nothing meanwhile."""
    with contextlib.suppress(OSError, ToolchainError):
        _publish(_private_store() / _name(kind, key), _RECORD, lambda path: path.write_bytes(data))


def folder_for(tool: str) -> Path:
    """The folder for a tool's own cache, which is small and which it keeps in order itself."""
    return _store() / tool


def entry_count() -> int:
    with _reporting_failures():
        return sum(entry.suffix != ".partial" for entry in _entries())


def size() -> int:
    """The bytes that the entries hold."""
    with _reporting_failures():
        return sum(map(_size_of, _entries()))


def clear() -> None:
    """Removes every entry, waiting for builds in progress. Loaded libraries keep working."""
    with _reporting_failures():
        for entry in _entries():
            with _lock(entry), contextlib.suppress(FileNotFoundError):
                shutil.rmtree(entry)


@contextlib.contextmanager
def _reporting_failures() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ToolchainError(f"cannot use the cache in {directory()}: {error.strerror or error}; {ADVICE}") from error


def _store() -> Path:
    return directory() / "tilec-builds"


def _name(kind: str, key: Sequence[str], tool: Sequence[str] = ()) -> str:
    return f"{kind}-{_digest(key)[:_KEY_DIGITS]}{_digest(tool)[:_TOOL_DIGITS]}"


def _digest(parts: Sequence[str]) -> str:
    return hashlib.sha256(repr(list(parts)).encode()).hexdigest()


def _private_store() -> Path:
    """Creates the store. Its files get executed, so nobody else may be able to replace them."""
    store = _store()
    for path in (store.parent, store):
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
        if status.st_uid != os.geteuid():
            raise ToolchainError(f"the cache directory {path} belongs to another user; {ADVICE}")
        if status.st_mode & stat.S_IWOTH or (status.st_mode & stat.S_IWGRP and not _is_personal_group(status.st_gid)):
            raise ToolchainError(f"other users can write to the cache directory {path}; `chmod go-w` it, or {ADVICE}")
    return store


def _is_personal_group(group_id: int) -> bool:
    """Whether the group is the user's alone. Systems that have those make new directories group-writable."""
    try:
        group, user = grp.getgrgid(group_id), pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return False
    return group.gr_name == user and set(group.gr_mem) <= {user}


def _lock(entry: Path, *, wait: bool = True) -> AbstractContextManager[object]:
    import filelock  # Slow to import, and a warm cache needs no lock.

    kind, _, digest = entry.name.partition("-")
    return filelock.FileLock(entry.with_name(f"{kind}-{digest[:2]}.lock"), blocking=wait)


def _publish(entry: Path, product: str, build: Callable[[Path], object]) -> None:
    partial = Path(tempfile.mkdtemp(prefix=f"{entry.name}.", suffix=".partial", dir=entry.parent))
    try:
        build(partial / product)
        (partial / "checksum").write_bytes(_checksum(partial / product))
        shutil.rmtree(entry, ignore_errors=True)
        partial.rename(entry)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _is_intact(product: Path) -> bool:
    """Whether the file matches its checksum. Loading a truncated library would raise SIGBUS."""
    try:
        return product.with_name("checksum").read_bytes() == _checksum(product)
    except OSError:
        return False


def _checksum(file: Path) -> bytes:
    with file.open("rb") as stream:
        return _checksum_of(iter(lambda: stream.read(1 << 18), b""))


def _checksum_of(blocks: Iterable[bytes]) -> bytes:
    size = checksum = 0
    for block in blocks:
        size, checksum = size + len(block), zlib.crc32(block, checksum)
    return f"{size} {checksum:08x}\n".encode()


def _entries() -> list[Path]:
    store = _store()
    return [path for path in store.iterdir() if _ENTRY_NAME.fullmatch(path.name)] if store.exists() else []


def _size_of(entry: Path) -> int:
    try:
        return sum(file.stat().st_size for file in entry.iterdir())
    except FileNotFoundError:
        return 0


def _mark_used(entry: Path) -> None:
    with contextlib.suppress(OSError):  # A read-only cache still serves what it holds.
        os.utime(entry)


def _last_use(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return 0


def _tidy(keep: Path) -> None:
    """Sweeps up after killed builds, and evicts the least recently used entries beyond MAX_BYTES."""
    for name in os.listdir(keep.parent):  # noqa: PTH208  # A Path for each entry would take longer than a build.
        if name.endswith(".partial"):
            _remove_if_idle(keep.parent / name)

    stamp = keep.with_name("last-trim")
    if abs(time.time() - _last_use(stamp)) < _SECONDS_BETWEEN_TRIMS:
        return
    stamp.touch()
    total = _size_of(keep)
    for entry in sorted(set(_entries()) - {keep}, key=_last_use, reverse=True):
        total += _size_of(entry)
        if total > MAX_BYTES:
            _remove_if_idle(entry)


def _remove_if_idle(entry: Path) -> None:
    with contextlib.suppress(TimeoutError), _lock(entry, wait=False):
        shutil.rmtree(entry, ignore_errors=True)
