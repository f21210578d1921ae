"""What a JetPack's TensorRT will make of a model, told on any machine."""

import re
from typing import Any, Dict, List, NamedTuple, Sequence

from trtrun.backends.tensorrt.operators import JETPACKS, Release, explain_inputs, explain_missing
from trtrun.errors import InputError
from trtrun.onnx.model import Model
from trtrun.onnx.rewriting.findings import Finding, group, sentences
from trtrun.onnx.rewriting.rewriter import rewrite
from trtrun.profiles import Profile


class JetPackReport(NamedTuple):
    jetpack: str
    tensorrt: str
    rewrites: List[Finding]
    doubts: List[Finding]
    obstacles: List[Finding]

    def as_json(self) -> Dict[str, Any]:
        def listed(findings: List[Finding]) -> List[Dict[str, Any]]:
            return [
                {**same[0]._asdict(), "where": [finding.where for finding in same]}
                for same in group(findings)
            ]

        found = {key: listed(getattr(self, key)) for key in ("rewrites", "doubts", "obstacles")}
        return {"version": self.jetpack, "tensorrt": self.tensorrt, **found}

    def as_lines(self) -> List[str]:
        name = f"JetPack {self.jetpack} (TensorRT {self.tensorrt})"
        lines = []
        for title, findings in (
            ("rewritten for", self.rewrites),
            ("may be wrong on", self.doubts),
            ("cannot run on", self.obstacles),
        ):
            if findings:
                lines += [f"{title} {name}", *(f"  {line}" for line in sentences(findings))]
        lines = lines or [f"{name} needs no rewrite, and has every operator"]
        if self.tensorrt == "8.0":
            lines.append("From JetPack 4.6.1 on it is TensorRT 8.2: pass --jetpack 4.6.1.")
        return lines


def report_on(model: Model, profiles: Sequence[Profile], jetpack: str) -> JetPackReport:
    release = _release_in(jetpack)
    version = "{}.{}".format(*release)
    found = rewrite(model, profiles, release)
    obstacles = list(found.refusals)
    obstacles += [Finding("", *parts) for parts in explain_inputs(model.inputs)]
    for finding in found.missing:
        if not finding.operator.endswith("_TRT"):  # the plugins that come with TensorRT
            obstacle, advice = explain_missing(finding.operator, release, f"TensorRT {version}")
            fault = f"{finding.fault}, which {obstacle}"
            obstacles.append(finding._replace(fault=fault, advice=advice))
    return JetPackReport(jetpack, version, found.rewrites, found.doubts, obstacles)


def _release_in(jetpack: str) -> Release:
    """Return a JetPack's TensorRT. A later patch, such as 5.1.3, keeps that of 5.1."""
    if re.fullmatch(r"\d{1,2}\.\d{1,2}(\.\d{1,2})?", jetpack):
        wanted = _numbers(jetpack)
        known = [name for name in JETPACKS if wanted[:2] <= _numbers(name) <= wanted]
        if known:
            return JETPACKS[known[-1]]
    raise InputError(
        f"--jetpack is {jetpack!r}, but it takes {', '.join(JETPACKS)}, or a later patch of one, "
        "such as 4.6.6."
    )


def _numbers(version: str) -> List[int]:
    return list(map(int, version.split(".")))
