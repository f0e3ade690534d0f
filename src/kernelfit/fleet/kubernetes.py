"""Fleets from `kubectl get nodes -o json`, by the labels of NVIDIA's GPU feature discovery."""

from collections.abc import Iterator
from typing import Any

from kernelfit.model.errors import UsageError

_PRODUCT = ("nvidia.com/gpu.product", "cloud.google.com/gke-accelerator")


def _joined(labels: dict[str, Any], *keys: str) -> str:
    return ".".join(str(labels[key]) for key in keys if labels.get(key) not in (None, ""))


def _driver(labels: dict[str, Any]) -> str:
    new, old = "nvidia.com/cuda.driver-version.", "nvidia.com/cuda.driver."
    return (
        _joined(labels, f"{new}full")
        or _joined(labels, f"{new}major", f"{new}minor", f"{new}revision")
        or _joined(labels, f"{old}major", f"{old}minor", f"{old}rev")
    )


def entries(document: dict[str, Any]) -> Iterator[dict[str, object]]:
    """Nodes with no GPU are passed over."""
    nodes = document.get("items", [document])
    for node in nodes if isinstance(nodes, list) else [None]:
        metadata = node.get("metadata") if isinstance(node, dict) else None
        labels = metadata.get("labels", {}) if isinstance(metadata, dict) else None
        if not isinstance(metadata, dict) or not isinstance(labels, dict):
            raise UsageError("this JSON is not a list of Kubernetes nodes")
        gpu = next((labels[key] for key in _PRODUCT if key in labels), "")
        cc = _joined(labels, "nvidia.com/gpu.compute.major", "nvidia.com/gpu.compute.minor")
        if gpu or cc:
            yield {
                "name": metadata.get("name", ""),
                "gpu": gpu,
                "cc": cc,
                "driver": _driver(labels),
                "os": labels.get("kubernetes.io/os", ""),
                "host_cpu": labels.get("kubernetes.io/arch", ""),
            }
        elif labels.get("nvidia.com/gpu.present") == "true":
            raise UsageError(f"node {metadata.get('name')} has a GPU, but no nvidia.com/gpu.product label")
