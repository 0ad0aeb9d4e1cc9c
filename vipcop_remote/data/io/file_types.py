"""What kind of file this is, by its first bytes, and how its text is opened."""

import codecs
import io
import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TextIO

import pyarrow as pa

from vipcop_remote.data.limits import require_modest_expansion
from vipcop_remote.errors import InputError

log = logging.getLogger("vipcop_remote")

Format = Literal["parquet", "feather", "workbook", "json lines", "delimited"]
SAVE_AS = "Save the table as CSV, Parquet, Feather, JSON Lines or .xlsx."
_GZIP = b"\x1f\x8b"
_HEAD_BYTES = 1 << 16  # room for the comments that may open a file of text
_BLOCK_BYTES = 1 << 20
_READ: dict[Format, bytes] = {
    "parquet": rb"PAR1[\x15\x19]",
    "feather": rb"ARROW1\x00",
    "workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "json lines": rb'\s*\{\s*["}]',
}
_NOT_READ = {
    "a JSON array": rb"\s*\[\s*[\[\]{]",
    "an ARFF file": rb"(?i)(%.*\n|\s)*@relation\s",
    "a LIBSVM file": rb"[-+]?[\d.]+( \d+:[-+\d.e]+)+\s",
    "an HTML page": rb"(?i)\s*<(!doctype html|html|head|body|meta|table)[\s>]",
    "an XML file": rb"\s*<\?xml",
    "a PDF file": rb"%PDF-",
    "an SQLite database": rb"SQLite format 3",
    "a DuckDB database": rb"(?s).{8}DUCK.\x00",
    "a Python pickle": rb"\x80[\x02-\x05]",
    "a NumPy .npy file": rb"\x93NUMPY",
    "an HDF5 file": rb"\x89HDF",
    "a MATLAB file": rb"MATLAB \d\.\d MAT-file",
    "an Avro file": rb"Obj\x01",
    "an ORC file": rb"ORC.*[\x00-\x08]|ORC\n[\x00-\x1f]",
    "an Arrow stream": rb"\xff\xff\xff\xff",
    "a Feather file of version 1": rb"FEA1\x00",
    "a SAS file": rb"\x00{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}",
    "a Stata file": rb"<stata_dta>|[\x69-\x73][\x01\x02]\x01\x00",
    "an SPSS file": rb"\$FL[23]",
    "an R data file (RDS or RData)": rb"X\n\x00\x00\x00|RD[AX][23]\n",
    "compressed with bzip2 (.bz2)": rb"BZh\d1AY&SY",
    "compressed with xz": rb"\xfd7zXZ",
    "compressed with Zstandard (zstd)": rb"\x28\xb5\x2f\xfd",
    "compressed with LZ4": rb"\x04\x22\x4d\x18",
    "a 7z archive": rb"7z\xbc\xaf",
    "a RAR archive": rb"Rar!\x1a",
    "a tar archive": rb"(?s).{257}ustar[\x00 ]",
}


def format_of(path: Path) -> Format:
    """A folder is Parquet parts, and a file with no signature is delimited text."""
    if path.is_dir():
        return "parquet"
    head = _head(path).removeprefix(codecs.BOM_UTF8)
    for name, signature in _NOT_READ.items():
        if re.match(signature, head):
            raise InputError(f"The file is {name}, which is not read. {SAVE_AS}")
    for kind, signature in _READ.items():
        if re.match(signature, head):
            if kind != "json lines" and _compression(path):
                raise InputError(f"The file is a gzipped {kind} file. Unpack it.")
            return kind
    return "delimited"


@dataclass(frozen=True)
class TextFile:
    """A file of text, perhaps gzipped."""

    path: Path
    encoding: str

    @classmethod
    def of(cls, path: Path, encoding: str | None, trained: str | None) -> "TextFile":
        """By default, text that is not Unicode is in the `trained` encoding, or Western Windows."""
        if _compression(path):
            _require_modest_gzip(path)
        if encoding:
            return cls(path, encoding)
        head = _head(path)
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return cls(path, "utf-16")
        if re.match(rb"([^\x00]\x00){2}", head):
            return cls(path, "utf-16-le")
        if re.match(rb"[^\r\n]*\x00", head):
            raise InputError(f"The file is not text, nor of a known format. {SAVE_AS} If it is text, give --encoding.")
        if _is_utf8(path):
            return cls(path, "utf-8")
        log.info("Reading %s as %s text. If it is not, give its --encoding.", path.name, trained or "Western Windows")
        return cls(path, trained or "cp1252")

    def bytes(self) -> pa.NativeFile:
        return _unpacked(self.path)

    def text(self) -> TextIO:
        """Without a byte-order mark."""
        is_utf8 = codecs.lookup(self.encoding).name == "utf-8"
        return io.TextIOWrapper(self.bytes(), "utf-8-sig" if is_utf8 else self.encoding)


def _compression(path: Path) -> str | None:
    with path.open("rb") as file:
        return "gzip" if file.read(len(_GZIP)) == _GZIP else None


def _unpacked(path: Path) -> pa.NativeFile:
    return pa.input_stream(path, _compression(path))


def _head(path: Path) -> bytes:
    with _unpacked(path) as stream:
        return stream.read(_HEAD_BYTES)


def _require_modest_gzip(path: Path) -> None:
    unpacked = 0
    with _unpacked(path) as stream:
        while block := stream.read(_BLOCK_BYTES):
            unpacked += len(block)
            require_modest_expansion(path.stat().st_size, unpacked)


def _is_utf8(path: Path) -> bool:
    with io.TextIOWrapper(_unpacked(path), "utf-8", newline="") as text:
        try:
            while text.read(_BLOCK_BYTES):
                pass
        except UnicodeDecodeError:
            return False
    return True
