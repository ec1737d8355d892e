"""Compiles a registry's Protobuf schema, with all that it imports."""

import re
import subprocess
import sys
from base64 import b64decode
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.type import money_pb2  # type: ignore[import-untyped]

_ROOT, _MAIN = "upperhand-schema.proto", "upperhand-main.proto"
# protoc brings the files of google/protobuf itself.
_KNOWN = [f"google/type={Path(money_pb2.__file__).parent}", str(Path(__file__).with_name("protos"))]
_TIMEOUT = 60
_FAULT = re.compile(r"\S+\.proto:")
# A registry may write a map as a list of entries with this option, which protoc refuses in text.
# An option that means nothing to us carries the mark through.
_MAP_ENTRY = re.compile(r"\boption\s+map_entry\s*=\s*true\b")
_MARK = "option no_standard_descriptor_accessor = true"


def compile_schema(text: str, references: Mapping[str, str]) -> FileDescriptor:
    """Raises `ValueError` for a schema that cannot be used, and `OSError` if protoc cannot run."""
    with TemporaryDirectory(prefix="upperhand-") as scratch:
        folder, compiled = Path(scratch), FileDescriptorSet()
        (sources := folder / "sources").mkdir()
        for name, own in {**references, _ROOT: text, _MAIN: f'import "{_ROOT}";'}.items():
            _add(name, own, sources, compiled)
        (folder / "given").write_bytes(compiled.SerializeToString())
        command = [sys.executable, "-m", "grpc_tools.protoc", *(f"-I{path}" for path in _KNOWN)]
        command += ["-Isources", "--descriptor_set_in=given", "--include_imports", "-oall", _MAIN]
        try:
            result = subprocess.run(command, cwd=folder, capture_output=True, timeout=_TIMEOUT)
        except subprocess.TimeoutExpired:
            raise OSError(f"protoc took over {_TIMEOUT} s") from None
        if result.returncode:
            lines = result.stderr.decode(errors="replace").splitlines()
            faults = [line for line in lines if _FAULT.match(line) and "warning: " not in line]
            if result.returncode < 0 or not faults:
                raise OSError(f"protoc ended with status {result.returncode}")
            raise ValueError(faults[0].replace(_ROOT, "the schema"))
        files = FileDescriptorSet.FromString((folder / "all").read_bytes()).file
    pool = DescriptorPool()
    try:
        for file in files:
            _restore_maps(file.message_type)
            pool.Add(file)
    except TypeError as error:
        raise ValueError(str(error)) from None
    root: FileDescriptor = pool.FindFileByName(_ROOT)
    return root


def _add(name: str, text: str, sources: Path, compiled: FileDescriptorSet) -> None:
    """Some registries give back the descriptor, in base64, that a producer registered."""
    try:
        descriptor = b64decode(text, validate=True)
    except ValueError:
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts or "\\" in name or not path.name:
            raise ValueError(f"it imports {name!r}, which is not a relative path") from None
        (sources / path).parent.mkdir(parents=True, exist_ok=True)
        (sources / path).write_text(_MAP_ENTRY.sub(_MARK, text), encoding="utf-8")
        return
    try:
        compiled.file.add().MergeFromString(descriptor)
    except DecodeError:
        raise ValueError("it is neither the text of a schema nor a descriptor") from None
    compiled.file[-1].name = name


def _restore_maps(messages: Iterable[DescriptorProto]) -> None:
    for message in messages:
        if message.options.no_standard_descriptor_accessor and message.name.endswith("Entry"):
            message.options.map_entry = True
        _restore_maps(message.nested_type)
