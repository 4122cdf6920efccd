"""For a transformer from snapshots without ids."""

from swarmfield.training.methods.weak_form import WeakFormStages

SnapshotStages = WeakFormStages
