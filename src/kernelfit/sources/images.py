"""Container images: the manifests of `docker save` and OCI layouts, and which files their layers leave visible."""

import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from kernelfit.catalog import drivers
from kernelfit.formats.documents import parse_json
from kernelfit.model.errors import InputError, LimitError
from kernelfit.model.version import Version
from kernelfit.sources.archives import Member, clean_name
from kernelfit.sources.streams import Blob

Lookup = Callable[[str], Blob | None]

MAX_MANIFESTS = 256
_COMPAT_LIBRARY = re.compile(r"(?:^|/)(?:cuda-)?compat(?:/[^/]+)?/libcuda\.so\.(\d{3})\.\d+(?:\.\d+)?$")
_OPAQUE, _WHITEOUT = ".wh..wh..opq", ".wh."


@dataclass
class ContainerImage:
    path: str
    """What the paths of its files start with."""
    requirement: str = ""
    """NVIDIA_REQUIRE_CUDA."""
    compat: Version | None = None

    def notice(self, name: str) -> None:
        if (found := _COMPAT_LIBRARY.search(name)) and (branch := drivers.branch_of((int(found[1]),))):
            self.compat = max(self.compat or (), branch.cuda)


@dataclass
class Manifest:
    name: str
    config: Any
    layers: list[Blob]
    """Lowest first."""

    def image(self, path: str) -> ContainerImage:
        settings = self.config.get("config") or {}
        env = dict(str(item).partition("=")[::2] for item in settings.get("Env") or ())
        disabled = env.get("NVIDIA_DISABLE_REQUIRE", "").lower() in ("1", "true")
        return ContainerImage(path, "" if disabled else env.get("NVIDIA_REQUIRE_CUDA", ""))


def _blob(lookup: Lookup, name: str) -> Blob:
    found = lookup(clean_name(name))
    if found is None:
        raise InputError(f"damaged image: {name[:200]} is missing")
    return found


def _document(lookup: Lookup, name: str) -> Any:
    try:
        return parse_json(_blob(lookup, name).metadata(), "")
    except InputError as error:
        raise InputError(f"{name[:200]}: {error.message}") from error


def _blob_name(descriptor: Any) -> str:
    return "blobs/" + str(descriptor["digest"]).replace(":", "/")


def _oci(lookup: Lookup) -> Iterator[Manifest]:
    pending, seen = list(_document(lookup, "index.json")["manifests"]), set()
    while pending:
        descriptor = pending.pop(0)
        name, platform = _blob_name(descriptor), descriptor.get("platform") or {}
        # An index may list platforms that were never pulled, and attestations, which are no images.
        if name in seen or platform.get("os") == "unknown" or (platform and lookup(clean_name(name)) is None):
            continue
        seen.add(name)
        if len(seen) > MAX_MANIFESTS:
            raise LimitError(f"the image has more manifests than the limit of {MAX_MANIFESTS}")
        document = _document(lookup, name)
        if "manifests" in document:
            pending += document["manifests"]
            continue
        tag = (descriptor.get("annotations") or {}).get("org.opencontainers.image.ref.name")
        layers = [_blob(lookup, _blob_name(layer)) for layer in document["layers"]]
        label = tag or platform.get("architecture") or name[-12:]
        yield Manifest(str(label), _document(lookup, _blob_name(document["config"])), layers)


def _docker(lookup: Lookup) -> list[Manifest]:
    try:
        listed = _document(lookup, "manifest.json") if lookup("manifest.json") else None
    except InputError:
        return []
    if not isinstance(listed, list) or not all(
        isinstance(entry, dict) and "Layers" in entry for entry in listed
    ):
        return []
    return [
        Manifest(
            str((entry.get("RepoTags") or [f"image {number}"])[0]),
            _document(lookup, entry["Config"]),
            [_blob(lookup, name) for name in entry["Layers"]],
        )
        for number, entry in enumerate(listed[:MAX_MANIFESTS], 1)
    ]


def read_images(lookup: Lookup, path: str) -> list[tuple[ContainerImage, list[Blob]]]:
    """Each image with its layers; none if these files are no image."""
    try:
        manifests = _docker(lookup)
        if not manifests and lookup("oci-layout") and lookup("index.json"):
            manifests = list(_oci(lookup))
            if not manifests:
                raise InputError("damaged image: its index leads to no manifest")
        return [(m.image(path if len(manifests) == 1 else f"{path}!{m.name}"), m.layers) for m in manifests]
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"damaged image: a manifest lacks a field or has it wrong: {error}") from error


@dataclass
class Overlay:
    """What upper layers hide. Feed it the layers from the top down."""

    _gone: set[str] = field(default_factory=set)
    _emptied: set[str] = field(default_factory=set)
    _folders: set[str] = field(default_factory=set)
    _pending: list[tuple[set[str], str]] = field(default_factory=list)

    def shows(self, member: Member) -> bool:
        folder, name = posixpath.split(member.name)
        if name == _OPAQUE:
            self._pending.append((self._emptied, folder))
        elif name.startswith(_WHITEOUT):
            self._pending.append((self._gone, posixpath.join(folder, name.removeprefix(_WHITEOUT))))
        else:
            self._pending.append((self._folders if member.kind == "folder" else self._gone, member.name))
            return not self.hides(member.name)
        return False

    def hides(self, path: str) -> bool:
        if path in self._gone or path in self._folders:
            return True
        while path:
            path = path.rpartition("/")[0]
            if path in self._gone or path in self._emptied:
                return True
        return False

    def end_layer(self) -> None:
        """A layer's whiteouts apply to those below it, never to itself."""
        for names, name in self._pending:
            names.add(name)
        self._pending.clear()
