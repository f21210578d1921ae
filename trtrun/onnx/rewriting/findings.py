"""What the rewriter found in a model, and its wording for messages."""

from typing import Dict, Iterable, List, NamedTuple, Tuple


class Finding(NamedTuple):
    operator: str  # "" for an input or a call of a function
    where: str  # such as "node 'pool' (ReduceMean) inside 'choice' (If)"
    fault: str  # what TensorRT does, as the end of a sentence that begins with "it"
    advice: str = ""


def group(findings: Iterable[Finding]) -> List[List[Finding]]:
    """Gather the findings that differ only in their place, in the order of the first of each."""
    groups: Dict[Tuple[str, ...], List[Finding]] = {}
    for finding in findings:
        groups.setdefault(finding._replace(where=""), []).append(finding)
    return list(groups.values())


def sentences(findings: Iterable[Finding]) -> List[str]:
    """Describe each kind of finding once, with TensorRT as "it"."""
    return [
        f"At {first.where}{f' and {len(others)} more' if others else ''}, "
        f"it {first.fault}. {first.advice}".rstrip()
        for first, *others in group(findings)
    ]
