"""Which recordings a model has seen. A score on any of them is no test."""

from collections.abc import Mapping, Sequence
from typing import Any

from envs.trials.trial import Trial

TRAINED, VALIDATED = "trained", "validated"


def seen_as(provenance: Mapping[str, Any], trial: Trial) -> str | None:
    """``TRAINED``, ``VALIDATED`` or None. A checkpoint of the first format knows its trials only by name."""
    if "seen" in provenance:
        return provenance["seen"].get(trial.footage)
    return TRAINED if trial.name in provenance.get("data", ()) else None


def data_provenance(trained: Sequence[Trial], validated: Sequence[Trial]) -> dict[str, Any]:
    """What a checkpoint says of its data. A trial that was split into blocks is on both sides."""
    roles = {VALIDATED: validated, TRAINED: trained}
    return {
        "data": [trial.name for trial in trained],
        "validated_on": [trial.name for trial in validated],
        "seen": {trial.footage: role for role, trials in roles.items() for trial in trials},
        "licence": sorted({trial.facts.credit for trial in trained}),
        "pointer": sorted({trial.facts.pointer for trial in trained}),
    }
