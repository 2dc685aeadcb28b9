"""Files on any `pyarrow.fs` file system, and the store that is a study's cache, resume point and provenance."""

import dataclasses
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq

from .errors import InputError

MANIFEST = "manifest.json"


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
        return cls(
            text.rstrip("/") if "://" in text else os.path.abspath(os.path.join(start, os.path.expanduser(text)))
        )

    def __truediv__(self, name: str) -> "Place":
        return Place(f"{self.uri}/{name}")

    def __str__(self) -> str:
        return self.uri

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
        return self.fs.open_input_file(self.path)

    @contextmanager
    def create(self) -> Iterator[Any]:
        """A stream whose content appears whole or not at all. Object stores do that themselves."""
        target = Place(f"{self.uri}.{uuid.uuid4().hex}.partial") if self.local else self
        if self.local:
            self.fs.create_dir(os.path.dirname(self.path))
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
        return json.loads(self.read_bytes())

    def write_json(self, value: object) -> None:
        self.write_bytes(json.dumps(value, indent=1, default=_plain).encode())

    def read_table(self, columns: list[str] | None = None) -> pa.Table:
        with self.open() as stream:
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
        from safetensors.numpy import load

        return load(self.read_bytes())

    def write_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        from safetensors.numpy import save

        self.write_bytes(save({name: np.require(array, requirements="C") for name, array in arrays.items()}))


@dataclass(frozen=True)
class Artifact:
    """One output. Its files count only once `commit` has written the manifest."""

    place: Place
    key: str
    recipe: str  # the JSON that the key is a hash of

    def __truediv__(self, name: str) -> Place:
        return self.place / name

    def shard(self, number: int, name: str = "parquet") -> Place:
        return self / f"{number:05d}.{name}"

    @property
    def done(self) -> bool:
        return (self / MANIFEST).exists()

    @property
    def facts(self) -> dict[str, Any]:
        return dict((self / MANIFEST).read_json()["facts"])

    def commit(self, **facts: object) -> None:
        for name in self.place.walk():
            if name.endswith(".partial"):  # left by a writer that was killed
                (self / name).delete()
        (self / MANIFEST).write_json({**json.loads(self.recipe), "facts": facts})


@dataclass(frozen=True)
class Store:
    place: Place

    def artifact(self, kind: str, version: int, **inputs: object) -> Artifact:
        """The output made from `inputs`: settings, other artifacts, and numeric arrays or frames, by content.

        Raise `version` whenever the code gives another result, or another format, for the same inputs.
        """
        recipe = json.dumps({"kind": kind, "version": version, "inputs": inputs}, sort_keys=True, default=_plain)
        key = digest(recipe)
        return Artifact(self.place / kind / key, key, recipe)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=_plain).encode()).hexdigest()[:20]


def _plain(value: Any) -> Any:
    if isinstance(value, Artifact):
        return value.key
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return hashlib.sha256(value.tobytes()).hexdigest()[:20]
    if hasattr(value, "columns"):
        return {name: value[name].to_numpy() for name in value.columns}
    if isinstance(value, np.generic):
        return value.item()
    if dataclasses.is_dataclass(value):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.compare}
    if hasattr(value, "isoformat"):
        return value.isoformat()
    raise TypeError(f"a {type(value).__name__} cannot be part of a key or a manifest")
