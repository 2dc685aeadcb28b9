"""A text file's bytes as blocks of whole lines in UTF-8."""

import codecs
import re
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, repeat, takewhile
from typing import Any

import pyarrow as pa

HEAD_BYTES = 128 << 10
BLOCK_BYTES = 4 << 20
_WIDE = rb"(?s)\xff\xfe|\xfe\xff|.?\x00"  # how UTF-16 and UTF-32 begin
_CODECS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\x28\xb5\x2f\xfd": "zstd"}


def blocks(stream: Any) -> Iterator[bytes]:
    """The first block is small, for those who want only the header."""
    magic = stream.read(4)
    stream.seek(0)
    if codec := next((name for sign, name in _CODECS.items() if magic.startswith(sign)), None):
        stream = pa.CompressedInputStream(stream, codec)
    head = stream.read(HEAD_BYTES)
    chunks = chain([head], takewhile(bool, map(stream.read, repeat(BLOCK_BYTES))))
    if re.match(_WIDE, head) and (encoding := _decoded(head[:1000]).original_encoding):
        chunks = chain(text.encode() for text in codecs.iterdecode(chunks, encoding, errors="replace"))
    rest = b""
    for chunk in chunks:
        if end := chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r") + 1:
            yield _in_utf8(rest + memoryview(chunk)[:end])
            rest = b""
        rest += chunk[end:]
    if rest:
        yield _in_utf8(rest + b"\n")


def _in_utf8(block: bytes) -> bytes:
    """Line by line, so that one row typed on Windows does not garble the others."""
    try:
        if not block.isascii():
            block.decode()
    except UnicodeDecodeError:
        return b"".join(
            line if line.isascii() else _decoded(line, "utf-8", "windows-1252", "latin-1").unicode_markup.encode()
            for line in block.splitlines(keepends=True)
        )
    return block


def _decoded(content: bytes, *encodings: str) -> Any:
    from bs4.dammit import UnicodeDammit

    return UnicodeDammit(content, list(encodings))


def ahead(parts: Iterator[bytes]) -> Generator[bytes, None, None]:
    """Fetches and decompresses the next block while the caller parses this one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, parts, b"")
        while block := coming.result():
            coming = pool.submit(next, parts, b"")
            yield block
