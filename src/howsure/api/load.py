"""`howsure.load`."""

from howsure.api.decide import Rule
from howsure.api.repair import Repair
from howsure.common.files import PathLike


def load(path: PathLike) -> Repair | Rule:
    """Read a saved repair or rule. It runs no code, and a damaged file raises `InputError`."""
    from howsure.deciding.saved import load_rule
    from howsure.repairs.saved.document import load_repair
    from howsure.validation.documents import holds

    return Rule(load_rule(path)) if holds(path, "rule") else Repair(*load_repair(path))
