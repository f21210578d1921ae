"""The doctor's findings, as text to paste into a bug report, or as JSON."""

import textwrap
from typing import Any, Dict, List, NamedTuple, Optional

from trtrun.backends.selection import CPU
from trtrun.doctor import machine, self_test, traps


class Report(NamedTuple):
    backend: Optional[str]
    facts: Dict[str, str]
    traps: List[traps.Trap]
    results: List[self_test.Result]  # empty without the self-test

    @property
    def ok(self) -> bool:
        failed = any(result.status == "failed" for result in self.results)
        return not failed and not any(trap.fatal for trap in self.traps)

    def as_dict(self) -> Dict[str, Any]:
        return {
            "ok": self.ok,
            "backend": self.backend,
            "facts": self.facts,
            "traps": [trap._asdict() for trap in self.traps],
            "self_test": [result._asdict() for result in self.results],
        }

    def __str__(self) -> str:
        lines = [f"{name:<14}{fact}" for name, fact in self.facts.items()]
        for fatal, finding, fix in self.traps:
            lines += ["", f"{'Problem' if fatal else 'Advice'}: {finding}", f"  Fix: {fix}"]
        if not self.traps:
            lines += ["", "No known trap was found."]
        if self.results:
            lines += ["", *self._self_test_lines()]
        elif self.ok:
            lines += ["", "`trtrun doctor --self-test` builds and runs a tiny model."]
        return "\n".join(lines)

    def _self_test_lines(self) -> List[str]:
        on_cpu = ", on the CPU: it says nothing of TensorRT" if self.backend == CPU.name else ""
        lines = [f"Self-test{on_cpu}"]
        for name, status, reason, switch, log in self.results:
            lines.append(f"  {name:<18}{status}{': ' if reason else ''}{reason}")
            if switch:
                lines.append(f"    Avoid it with {switch}")
            if log:
                lines.append(textwrap.indent(log, "    | "))
        statuses = [result.status for result in self.results]
        counts = [
            f"{statuses.count(status)} {status}" for status in ("passed", "failed", "skipped")
        ]
        return [*lines, ", ".join(counts)]


def make(with_self_test: bool) -> Report:
    found = machine.examine()
    results = self_test.run(found) if with_self_test else []
    return Report(found.backend, found.facts(), traps.find(found), results)
