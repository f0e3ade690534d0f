"""Which images a fleet needs."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from kernelfit.compat import fit
from kernelfit.compat.platform import Platform, platform_of
from kernelfit.compat.select import select_shape
from kernelfit.formats.contents import FileContents
from kernelfit.model.code import Artifact, Code, Image, Kind, Loader, Module, Role, Shape
from kernelfit.model.machine import Machine


def _for_platform(codes: tuple[Code, ...], relocatable: bool, platform: Platform) -> Iterator[Code]:
    usable = [code for code in codes if fit.linkable(code, platform.cc)]
    if relocatable or any(code.kind is Kind.LTO for code in codes):
        yield from usable
        return
    picked = select_shape(Shape(codes, Loader.DRIVER, Role.PLAIN, ()), platform).picked
    # Some drivers pass over concatenated or disputed images, so the best that all of them see stays too.
    sure = [code for code in usable if not code.concatenated and fit.fits(code, platform.cc, platform.cuda)]
    floor = min(map(fit.rank, [*picked, *sorted(sure, key=fit.rank)[-1:]]), default=None)
    yield from (code for code in usable if floor is None or fit.rank(code) >= floor)


@lru_cache(maxsize=4096)
def _wanted(codes: tuple[Code, ...], relocatable: bool, platforms: tuple[Platform, ...]) -> frozenset[Code]:
    known = tuple(code for code in codes if code.kind is not Kind.OTHER)
    wanted = {code for platform in platforms for code in _for_platform(known, relocatable, platform)}
    return frozenset(wanted | set(codes) - set(known))


def _relocatable(artifact: Artifact, module: Module) -> bool:
    """A lone fatbin has no section name to tell, so its images are asked."""
    contents = artifact.contents
    if artifact.format != "fatbin" or not isinstance(contents, FileContents):
        return module.role is Role.RELOCATABLE
    return any(map(contents.relocatable, module.images))


def needed_images(artifact: Artifact, module: Module, machines: Sequence[Machine]) -> list[Image]:
    """A concatenated entry stays or goes as a whole, and code outside the standard sections always stays."""
    if module.role in (Role.STRAY, Role.BARE):
        return list(module.images)
    platforms = tuple(dict.fromkeys(platform_of(machine, artifact.os) for machine in machines))
    wanted = _wanted(module.codes, _relocatable(artifact, module), platforms)
    entries = {image.offset for image in module.images if image.code in wanted}
    return [image for image in module.images if image.offset in entries]


def spare_bytes(artifact: Artifact, machines: Sequence[Machine]) -> int:
    """Stored bytes of the images that the fleet does not need."""
    standard = [module for module in artifact.containers if module.role is not Role.STRAY]
    kept = sum(image.size for module in standard for image in needed_images(artifact, module, machines))
    return sum(image.size for module in standard for image in module.images) - kept
