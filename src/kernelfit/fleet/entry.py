"""One machine of a fleet as a table of fields, whatever file it came from."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from kernelfit.fleet import gpu_names, settings
from kernelfit.model.errors import UsageError
from kernelfit.model.machine import Machine
from kernelfit.model.target import cc_text
from kernelfit.model.version import dotted, parse_version

FIELDS = ("name", "hosts", "gpu", "cc", "driver", "os", "host_cpu", "compat", "env", "optix_sdk")


def _text(entry: Mapping[str, object], key: str) -> str:
    value = entry.get(key, "")
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise UsageError(f'`{key}` must be text, such as {key} = "..."')
    return str(value).strip()


def _gpus(name: str, capability: str) -> tuple[Machine, ...]:
    if not capability:
        if not name:
            raise UsageError("it names no `gpu`")
        return gpu_names.resolve(name)
    # A stated compute capability decides, so that a GPU newer than the catalogue can be named.
    cc = gpu_names.capability(capability)
    if cc is None:
        raise UsageError(f"{capability!r} is not a compute capability")
    known = next((gpu for gpu in gpu_names.search(name) if gpu.cc == cc), None)
    return (
        Machine(
            cc,
            name or f"sm_{cc}",
            host_cpu=known.host_cpu if known else None,
            market=known.market if known else None,
        ),
    )


def configured(machine: Machine, entry: Mapping[str, object]) -> Machine:
    """The machine with the driver, system and other settings that the entry gives."""
    driver, os, cpu, compat, sdk = (
        _text(entry, key) for key in ("driver", "os", "host_cpu", "compat", "optix_sdk")
    )
    env = entry.get("env", ())
    if not isinstance(env, dict | list | tuple):
        raise UsageError("`env` must be a table of variables")
    assignments = (
        [f"{name}={value}" for name, value in env.items()] if isinstance(env, dict) else map(str, env)
    )
    return replace(
        machine,
        driver=settings.parse_driver(driver) if driver else machine.driver,
        os=settings.parse_os(os) if os else machine.os,
        host_cpu=settings.parse_cpu(cpu) if cpu else machine.host_cpu,
        compat=(*parse_version(compat, "CUDA version"), 0)[:2] if compat else machine.compat,
        env=tuple(sorted((dict(machine.env) | dict(settings.parse_env(assignments))).items())),
        optix_sdk=settings.parse_optix_sdk(sdk) if sdk else machine.optix_sdk,
    )


def machines_of(entry: Mapping[str, object]) -> list[Machine]:
    if strange := [key for key in entry if key not in FIELDS]:
        raise UsageError(f"unknown key `{strange[0]}`; the keys are {', '.join(FIELDS)}")
    hosts = entry.get("hosts", [])
    if not isinstance(hosts, list):
        raise UsageError("`hosts` must be a list of names")
    names = tuple(filter(None, [_text(entry, "name"), *map(str, hosts)]))
    found = _gpus(_text(entry, "gpu"), _text(entry, "cc"))
    return [replace(configured(machine, entry), hosts=names) for machine in found]


def entry_of(machine: Machine) -> dict[str, object]:
    """The reverse of `machines_of`."""
    fields: dict[str, object] = {
        "hosts": list(machine.hosts),
        "gpu": machine.name,
        "cc": cc_text(machine.cc),
        "driver": machine.driver and machine.driver.text,
        "os": machine.os,
        "host_cpu": machine.host_cpu,
        "compat": machine.compat and dotted(machine.compat),
        "env": dict(machine.env),
        "optix_sdk": machine.optix_sdk and dotted(machine.optix_sdk),
    }
    return {key: value for key, value in fields.items() if value}


def merged(machines: Iterable[Machine]) -> list[Machine]:
    """Equal machines as one, with all their host names."""
    hosts: dict[Machine, dict[str, None]] = {}
    for machine in machines:
        hosts.setdefault(machine, {}).update(dict.fromkeys(machine.hosts))
    return [replace(machine, hosts=tuple(names)) for machine, names in hosts.items()]
