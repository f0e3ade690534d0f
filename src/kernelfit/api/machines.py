"""Names, fleet files and this host to machines."""

import os as _os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from kernelfit.catalog.gpus import discrete_ccs, generations
from kernelfit.fleet import gpu_names
from kernelfit.fleet.entry import configured, entry_of, merged
from kernelfit.model.machine import Machine

Machines = Iterable[Machine | str] | Machine | str | None


def _many(value: str | Iterable[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else list(value or ())


def _named(name: str) -> Sequence[Machine]:
    if name.strip().lower() == "local":
        from kernelfit.device.probe import probe

        return probe().working().machines
    return gpu_names.resolve(name)


def machines(
    gpu: str | Iterable[str] = (),
    *,
    driver: str | Iterable[str] | None = None,
    fleet: str | _os.PathLike[str] | None = None,
    os: str | None = None,
    host_cpu: str | None = None,
    env: Mapping[str, str] | Iterable[str] = (),
    optix_sdk: str | None = None,
) -> list[Machine]:
    """One machine for each GPU and driver, then those of the fleet.

    The settings override a fleet's own; where GPUs are named too, they only fill its gaps.
    """
    variables = dict(env) if isinstance(env, Mapping) else list(env)
    shared = {"os": os or "", "host_cpu": host_cpu or "", "env": variables, "optix_sdk": optix_sdk or ""}
    settings = [{**shared, "driver": name} for name in _many(driver) or [""]]
    for setting in settings:
        configured(Machine(0), setting)
    named = [configured(m, setting) for name in _many(gpu) for m in _named(name) for setting in settings]
    if fleet is None:
        return named
    from kernelfit.fleet.files import read_fleet

    listed = [
        (machine, configured(machine, setting)) for machine in read_fleet(fleet) for setting in settings
    ]
    return named + merged(configured(changed, entry_of(own)) if named else changed for own, changed in listed)


def every_generation(**settings: object) -> list[Machine]:
    """The machines of the support matrix: each compute capability but Jetson's."""
    names = [f"sm_{cc}" for cc in discrete_ccs()]
    found = machines(names, **settings)  # type: ignore[arg-type]
    return [replace(machine, gpu=f"{generations()[machine.cc]} sm_{machine.cc}") for machine in found]


def as_machines(given: Machines) -> list[Machine]:
    items = [given] if isinstance(given, Machine | str) else given or ()
    return [machine for item in items for machine in (_named(item) if isinstance(item, str) else (item,))]
