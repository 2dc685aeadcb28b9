"""Files on any `pyarrow.fs` file system, and the store that is a study's cache, resume point and provenance."""

import dataclasses
import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Generic

import numpy as np
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
from typing_extensions import TypeVar

from ..errors import InputError, refuse_secrets

Facts = TypeVar("Facts", bound=Mapping[str, object], default=Mapping[str, object], covariant=True)

MANIFEST = "manifest.json"
DAMAGED = "cannot be read: it is missing, cut short or damaged"
_READERS = {"owner": 0o700, "group": 0o770, "all": 0o777}


def permissions() -> int:
    """The most that a new folder allows. The umask and default ACLs narrow it, as for any program."""
    if (readers := os.environ.get("EHRSHIFT_READERS") or "owner") not in _READERS:
        raise InputError(f"EHRSHIFT_READERS is {readers!r}. Choose among {', '.join(_READERS)}.")
    return _READERS[readers]


@lru_cache
def _bucket(uri: str) -> Any:
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if uri.startswith("s3://") and endpoint:
        # From a URI alone, Arrow would ask Amazon for the bucket's region.
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION", "us-east-1")
        return pyarrow.fs.S3FileSystem(endpoint_override=endpoint, region=region)
    try:
        return pyarrow.fs.FileSystem.from_uri(uri)[0]
    except pa.ArrowInvalid as error:
        raise InputError(f"{uri} is no location that can be opened ({error}). Give a path or an s3:// URI.") from None


@dataclass(frozen=True)
class Place:
    """A file or folder: an absolute local path, or a URI such as `s3://bucket/folder`."""

    uri: str

    @classmethod
    def of(cls, location: str | os.PathLike[str], start: str = ".") -> "Place":
        text = os.fspath(location).removeprefix("file://")
        refuse_secrets(text)
        return cls(
            text.rstrip("/") if "://" in text else os.path.abspath(os.path.join(start, os.path.expanduser(text)))
        )

    def __truediv__(self, name: str) -> "Place":
        return Place(f"{self.uri}/{name}")

    def __str__(self) -> str:
        return self.uri

    @property
    def parent(self) -> "Place":
        return Place(self.uri.rpartition("/")[0] or "/")

    @property
    def local(self) -> bool:
        return "://" not in self.uri

    @property
    def path(self) -> str:
        return self.uri if self.local else self.uri.partition("://")[2]

    @property
    def fs(self) -> Any:
        return pyarrow.fs.LocalFileSystem() if self.local else _bucket("/".join(self.uri.split("/")[:3]))

    def info(self) -> Any:
        return self.fs.get_file_info(self.path)

    def exists(self) -> bool:
        return bool(self.info().type != pyarrow.fs.FileType.NotFound)

    def walk(self) -> dict[str, Any]:
        """The `FileInfo` of every file below this folder, by relative path."""
        found = self.fs.get_file_info(pyarrow.fs.FileSelector(self.path, recursive=True, allow_not_found=True))
        return {info.path[len(self.path) + 1 :]: info for info in sorted(found, key=lambda i: i.path) if info.is_file}

    def delete(self) -> None:
        if self.exists():
            (self.fs.delete_file if self.info().is_file else self.fs.delete_dir)(self.path)

    def open(self) -> Any:
        try:
            return self.fs.open_input_file(self.path)
        except FileNotFoundError:
            raise FileNotFoundError(f"{self} {DAMAGED}.") from None

    def make_folder(self) -> None:
        """Make this folder and those above it, for the readers that `permissions` allows. Object stores have none."""
        if self.local and not os.path.isdir(self.path):
            self.parent.make_folder()
            Path(self.path).mkdir(permissions(), exist_ok=True)

    def make_file(self) -> None:
        """Likewise an empty local file, unless there is one."""
        self.parent.make_folder()
        if not self.exists():
            Path(self.path).touch(permissions() & 0o666)

    @contextmanager
    def create(self) -> Iterator[Any]:
        """A stream whose content appears whole or not at all. Object stores do that themselves."""
        target = Place(f"{self.uri}.{uuid.uuid4().hex}.partial") if self.local else self
        if self.local:
            target.make_file()
        try:
            with self.fs.open_output_stream(target.path, compression=None) as stream:
                yield stream
        except BaseException:
            target.delete()
            raise
        if self.local:
            self.fs.move(target.path, self.path)

    def read_bytes(self) -> bytes:
        with self.open() as stream:
            return bytes(stream.read())

    def write_bytes(self, content: bytes) -> None:
        with self.create() as stream:
            stream.write(content)

    def copy_to(self, target: "Place") -> None:
        with self.open() as source, target.create() as stream:
            shutil.copyfileobj(source, stream, 1 << 22)

    def read_json(self) -> Any:
        content = self.read_bytes()
        with self._decoding(ValueError):
            return json.loads(content)

    def write_json(self, value: object) -> None:
        self.write_bytes(json.dumps(value, indent=1, default=_plain).encode())

    def read_table(self, columns: list[str] | None = None) -> pa.Table:
        with self.open() as stream, self._decoding(pa.ArrowInvalid, OSError):
            return pq.ParquetFile(stream).read(columns)

    def write_table(self, table: Any, **options: Any) -> None:
        """Write an Arrow table or a DataFrame as Parquet."""
        if not isinstance(table, pa.Table):
            table = pa.Table.from_pandas(table, preserve_index=False)
        with self.create() as stream:
            pq.write_table(table, stream, **options)

    def read_frame(self, columns: list[str] | None = None) -> Any:
        return self.read_table(columns).to_pandas(date_as_object=False)

    def read_arrays(self) -> dict[str, np.ndarray]:
        from safetensors import SafetensorError
        from safetensors.numpy import load

        with self._decoding(SafetensorError):
            return load(self.read_bytes())

    def write_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        from safetensors.numpy import save

        self.write_bytes(save({name: np.require(array, requirements="C") for name, array in arrays.items()}))

    @contextmanager
    def _decoding(self, *errors: type[Exception]) -> Iterator[None]:
        try:
            yield
        except errors as error:
            # Arrow raises OSError for a page that does not decode, and also where the disk or the network fails.
            if isinstance(error, OSError) and (error.errno or not self.local):
                raise
            raise InputError(f"{self} {DAMAGED}. Copy it again from where it came.") from None


@dataclass(frozen=True)
class Artifact(Generic[Facts]):
    """One output. Its files count only once `commit` has written the manifest, and while they are whole."""

    place: Place
    key: str
    recipe: str  # the JSON that the key is a hash of

    def __truediv__(self, name: str) -> Place:
        return self.place / name

    def shard(self, number: int, name: str = "parquet") -> Place:
        return self / f"{number:05d}.{name}"

    @property
    def done(self) -> bool:
        return (self / MANIFEST).exists() and not self.damaged

    @property
    def damaged(self) -> Place | None:
        """A file that has gone, or changed its size, since `commit`."""
        try:
            sizes = (self / MANIFEST).read_json().get("sizes", {})  # a manifest of 0.1.0 has none
        except FileNotFoundError:
            return None
        except InputError:
            return self / MANIFEST
        found = {name: info.size for name, info in self.place.walk().items()}
        return next((self / name for name, size in sizes.items() if found.get(name) != size), None)

    @property
    def facts(self) -> Facts:
        facts: Facts = (self / MANIFEST).read_json()["facts"]
        return facts

    @property
    def seconds(self) -> float:
        return float((self / MANIFEST).read_json()["seconds"] or 0)

    def frame(self, name: str) -> Any:
        return (self / f"{name}.parquet").read_frame()

    def commit(self, facts: Mapping[str, object], seconds: float | None = None) -> None:
        sizes = {}
        for name, info in self.place.walk().items():
            if name.endswith(".partial"):  # left by a writer that was killed
                (self / name).delete()
            elif name != MANIFEST:
                sizes[name] = info.size
        (self / MANIFEST).write_json({**json.loads(self.recipe), "facts": facts, "sizes": sizes, "seconds": seconds})


@dataclass(frozen=True)
class Store:
    place: Place

    def artifact(self, kind: str, version: int, inputs: object) -> Artifact[Any]:
        """The output made from `inputs`: settings and other artifacts, and arrays and frames by their content."""
        recipe = json.dumps({"kind": kind, "version": version, "inputs": inputs}, sort_keys=True, default=_plain)
        key = digest(recipe)
        return Artifact(self.place / kind / key, key, recipe)

    def blamed(self, error: Exception) -> tuple[Place, str] | None:
        """The artifact's folder, and the file in it, that `error` calls damaged. A worker's error arrives as text."""
        found = re.search(rf"({re.escape(self.place.uri)}/[^/]+/[0-9a-f]{{20}})/(.+?) {DAMAGED}", str(error))
        return (Place(found[1]), found[2]) if found else None


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=_plain).encode()).hexdigest()[:20]


def _plain(value: Any) -> Any:
    if isinstance(value, Artifact):
        return value.key
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return hashlib.sha256(value.tobytes()).hexdigest()[:20]
    if hasattr(value, "columns"):
        from pandas.util import hash_pandas_object

        return [list(value.columns), hash_pandas_object(value, index=False).to_numpy()]
    if isinstance(value, np.generic):
        return value.item()
    if dataclasses.is_dataclass(value):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.compare}
    if hasattr(value, "isoformat"):
        return value.isoformat()
    raise TypeError(f"a {type(value).__name__} cannot be part of a key or a manifest")
