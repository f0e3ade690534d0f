import json

import pytest

import kernelfit
from tests import synth


@pytest.mark.parametrize(
    ("name", "ccs"),
    [
        ("V100", [70]),
        ("Tesla V100-SXM2-32GB", [70]),
        ("rtx5090", [120]),
        ("1080ti", [61]),
        ("8.6", [86]),
        ("sm_86", [86]),
        ("ampere", [80, 86]),
        ("g5.xlarge", [86]),
        ("Ada 5000", [89]),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", [80]),
    ],
)
def test_gpu_names(name, ccs):
    assert [machine.cc for machine in kernelfit.machines(name)] == ccs


@pytest.mark.parametrize(
    ("name", "candidate"), [("RTX 6000", "Ada"), ("rtx4099", "4090"), ("Radeon", "capability")]
)
def test_a_doubtful_name_gets_candidates(run, name, candidate):
    ran = run("plan", "--gpu", name)
    assert ran.status == 2 and candidate in ran.err


@pytest.mark.parametrize(
    ("text", "branch"), [("555.42.06", 555), ("516.59", 516), ("R535", 535), ("cuda12.5", 555)]
)
def test_driver_names(text, branch):
    driver = kernelfit.machines("T4", driver=text)[0].driver
    assert (driver.earliest or driver.number)[0] == branch


def fleet(write, data):
    return [(m.cc, m.driver.text, m.hosts) for m in kernelfit.machines(fleet=write("fleet", data))]


def prefixed(form, outputs):
    return "".join(
        form.format(host) + line + "\n" for host, text in outputs.items() for line in text.splitlines()
    )


HOSTS = {
    "a": ("Tesla T4", "535.54.03"),
    "b": ("Tesla T4", "535.54.03"),
    "c": ("NVIDIA H100 PCIe", "580.65.06"),
}
WANTED = [(75, "535.54.03", ("a", "b")), (90, "580.65.06", ("c",))]
SHEET = "host,gpu,driver\n" + "".join(f"{host},{gpu},{driver}\n" for host, (gpu, driver) in HOSTS.items())
NODES = [
    {
        "metadata": {
            "name": host,
            "labels": {
                "nvidia.com/gpu.product": gpu.replace(" ", "-"),
                "nvidia.com/cuda.driver-version.full": driver,
            },
        }
    }
    for host, (gpu, driver) in HOSTS.items()
]
FORMS = {
    "toml": "version = 1\n"
    + "".join(f'[[machine]]\nname = "{h}"\ngpu = "{g}"\ndriver = "{d}"\n' for h, (g, d) in HOSTS.items()),
    "sheet": SHEET,
    "semicolons under a title": "Our GPUs, autumn\n\n"
    + SHEET.replace(",", ";").replace("gpu;driver", "GPU;Driver"),
    "tabs": SHEET.replace(",", "\t"),
    "pdsh tables": prefixed("{}: ", {host: synth.smi_table(*pair) for host, pair in HOSTS.items()}),
    "pdsh csv": prefixed(
        "{}: ", {host: "name, driver_version\n" + ", ".join(pair) for host, pair in HOSTS.items()}
    ),
    "kubectl": json.dumps({"items": [*NODES, {"metadata": {"name": "cpu", "labels": {}}}]}, indent=2),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_however_it_is_saved(write, form):
    for data in (FORMS[form], *synth.saved_forms(FORMS[form]).values()):
        assert fleet(write, data) == WANTED


def test_many_hosts_are_judged_once(write):
    ((_, _, hosts),) = fleet(write, "host,gpu,driver\n" + "".join(f"n{i},T4,535\n" for i in range(10_000)))
    assert len(hosts) == 10_000


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "names no machine"),
        ('version = 2\n[[machine]]\ngpu = "T4"', "format version 2"),
        ('[[machine]]\ngpu = "T4"\ndirver = "535"', "dirver"),
        ("gpu,driver\nT4,soon\n", "line 2"),
        ("a: Tesla T4, 535.54.03\nb: NVIDIA-SMI has failed because it couldn't communicate\n", "host b"),
    ],
)
def test_bad_fleets(write, run, text, cause):
    ran = run("plan", "--fleet", write("bad.txt", text))
    assert ran.status == 2 and "bad.txt" in ran.err and cause in ran.err
