"""Check the arguments of a fit, against each other, the model and the data."""

from dataclasses import replace
from typing import Any

from swarmfield.core.neighbours import require_unambiguous
from swarmfield.data import Tracks
from swarmfield.data.inputs import MOST_INPUTS
from swarmfield.data.kinds import kinds_in
from swarmfield.errors import InputError, require_choice, require_positive, require_whole
from swarmfield.geometry import Space
from swarmfield.models import MODELS, Settings
from swarmfield.models.config import LARGEST, MOST_MEMORY, OWN_TERMS, POOLINGS, SYMMETRIES, Traits
from swarmfield.systems import SYSTEMS
from swarmfield.training.selection import holds_anywhere

_POSITIVE = ("radius", "horizon", "learning_rate")
_GIVEN_LAW = Traits("parametric", symmetries=(), most_kinds=2**31, learning_rate=0.02)
# The forms that each method of fitting can be held to. The others have no separate own term.
_OWN_TERMS = {"network": OWN_TERMS, "kernel": OWN_TERMS, "weak form": ("none", "full")}


def traits_of(model: str) -> Traits:
    """Of an architecture, or else of a law whose form is given."""
    return MODELS[model].traits if model in MODELS else _GIVEN_LAW


def checked(settings: Settings) -> Settings:
    """The settings in plain Python types, or an InputError."""
    require_choice("`order`", settings.order, (1, 2))
    require_choice("`symmetry`", settings.symmetry, ("auto", *SYMMETRIES))
    require_choice("`pooling`", settings.pooling, ("auto", *POOLINGS))
    require_choice("`data`", settings.data, ("auto", "smooth", "noisy"))
    require_choice("`own_term`", settings.own_term, ("auto", *OWN_TERMS))
    for name in _POSITIVE:
        require_positive(f"`{name}`", getattr(settings, name))
    for name, largest in LARGEST.items():
        require_whole(f"`{name}`", getattr(settings, name), most=largest)
    if settings.symmetry == "galilean" and settings.order == 1:
        raise InputError(
            "`symmetry='galilean'` is about velocities, which the states of `order=1` do not hold. "
            "Use euclidean."
        )
    if settings.own_term == "propulsion" and settings.order == 1:
        raise InputError(
            "`own_term='propulsion'` acts along velocities, which the states of `order=1` do not "
            "hold. Use none."
        )
    neighbours: int | str = str(settings.neighbours)
    if neighbours not in ("auto", "all"):
        if not str(neighbours).isdecimal() or int(neighbours) < 1:
            raise InputError(
                f"`neighbours` is {settings.neighbours!r}. Give auto, all, or a count from 1."
            )
        neighbours = int(neighbours)
    memory: int | str = str(settings.memory)
    if memory != "auto":
        if not str(memory).isdecimal() or int(memory) > MOST_MEMORY:
            raise InputError(
                f"`memory` is {settings.memory!r}. Give auto, or 0 to {MOST_MEMORY} frames."
            )
        memory = int(memory)
    settings = replace(settings, memory=memory)
    seconds, steps, seed = checked_budget(settings.seconds, settings.steps, settings.seed)
    settings = replace(settings, seconds=seconds, steps=steps, seed=seed, neighbours=neighbours)
    for name in ("order", *LARGEST, *_POSITIVE):
        if value := getattr(settings, name):
            plain: Any = float(value) if name in _POSITIVE else int(value)
            settings = replace(settings, **{name: plain})
    _require_one_neighbourhood(settings)
    _require_honoured(settings)
    return settings


def checked_budget(
    seconds: float | None, steps: int | None, seed: int
) -> tuple[float | None, int | None, int]:
    require_positive("`seconds`", seconds)
    require_whole("`steps`", steps)
    require_whole("`seed`", seed, least=0)
    if seconds is not None and steps is not None:
        raise InputError("`seconds` and `steps` are both given. Give one of them.")
    return seconds and float(seconds), steps and int(steps), int(seed)


def _require_one_neighbourhood(settings: Settings) -> None:
    if settings.pooling == "sum" and settings.radius is None:
        raise InputError(
            "`pooling='sum'` needs a `radius`, beyond which forces vanish. If they never do, give "
            "one larger than the group."
        )
    if settings.radius is not None and isinstance(settings.neighbours, int):
        raise InputError(
            "`radius` and a count of `neighbours` both say who is felt. Give one of them."
        )


def _require_honoured(settings: Settings) -> None:
    traits, subject = traits_of(settings.model), f"The model {settings.model}"
    for name in (*LARGEST, "learning_rate"):
        if getattr(settings, name) and not getattr(traits, name):
            raise InputError(f"{subject} has no `{name}`. Drop it.")
    if settings.radius is not None and not traits.cutoff:
        raise InputError(
            f"{subject} has no `radius` and no `pooling='sum'`. Use `model='transformer'` or "
            "pair-kernel."
        )
    if settings.symmetry not in ("auto", *traits.symmetries):
        raise InputError(
            f"{subject} cannot have `symmetry='{settings.symmetry}'`. Choose from: "
            f"{', '.join(['auto', *traits.symmetries])}; or use `model='transformer'`."
        )
    if settings.own_term not in ("auto", *(forms := _OWN_TERMS.get(traits.method, ()))):
        remedy = f"Choose from: auto, {', '.join(forms)}" if forms else "Drop it"
        raise InputError(
            f"{subject} cannot have `own_term='{settings.own_term}'`. {remedy}, or use "
            "`model='transformer'`."
        )
    if (
        settings.inputs
        and settings.model in (*MODELS, *SYSTEMS)
        and settings.model != "transformer"
    ):
        raise InputError(f"{subject} takes no `inputs`. Use `model='transformer'`.")
    if settings.individuals and settings.model in MODELS.keys() - {"transformer"}:
        raise InputError(f"{subject} has no `individuals`. Use `model='transformer'`.")
    if len(settings.inputs) > MOST_INPUTS:
        raise InputError(
            f"There are {len(settings.inputs):,} `inputs`. Give at most {MOST_INPUTS}."
        )
    if settings.driven and settings.model in MODELS and not traits.cutoff:
        raise InputError(
            f"{subject} has no `driven` kinds. Use `model='transformer'` or pair-kernel."
        )
    if settings.data != "auto" and not traits.needs_ids:
        raise InputError(f"{subject} takes frames as snapshots, and no derivatives. Drop `data`.")
    if settings.neighbours == "all" and None not in traits.neighbours:
        raise InputError(f"{subject} works on a graph of the nearest. Give `neighbours` a count.")
    if isinstance(settings.neighbours, int) and not any(traits.neighbours):
        raise InputError(
            f"{subject} takes in the whole group, not the nearest. Drop `neighbours`, or use "
            "`model='transformer'`."
        )


def bar_to_memory(settings: Settings, space: Space) -> str | None:
    """What rules memory out, if anything does."""
    bars = {
        f"the model {settings.model}": settings.model != "transformer",
        "`order=1`": settings.order == 1,
        "the sphere": space.curved,
        "`symmetry='galilean'`": settings.symmetry == "galilean",
        "`own_term='none'`": settings.own_term == "none",
        "`pooling='sum'`": settings.pooling == "sum",
        "`data='smooth'`": settings.data == "smooth",
    }
    return next((words for words, holds in bars.items() if holds), None)


def _require_driven(driven: tuple[str, ...], tracks: Tracks) -> None:
    kinds = [] if tracks.kind is None else list(map(str, tracks.kind.dropna().unique()))
    for kind in driven:
        if kind not in kinds:
            held = f"Its kinds are {', '.join(kinds[:16])}" if len(kinds) else "It has none"
            raise InputError(
                f"`driven` names the kind '{kind}', which {tracks.source} lacks. {held}. Name one "
                "from a kind column, or label the individuals with `kinds`."
            )
    if driven and len(driven) == len(kinds):
        raise InputError("Every kind is `driven`, which leaves nothing to learn. Leave one out.")


def takes_snapshots(settings: Settings, tracks: Tracks) -> bool:
    """Whether the fit must do without following any particle."""
    unlinked = (
        bool((tracks.id.codes < 0).all()) and tracks.velocities is None and settings.order == 1
    )
    return not traits_of(settings.model).needs_ids or (unlinked and settings.model == "transformer")


def require_suited(settings: Settings, tracks: Tracks) -> None:
    """Refuse a model that cannot serve this order or these tracks."""
    traits, subject = traits_of(settings.model), f"the model {settings.model}"
    if settings.order not in traits.orders:
        order = traits.orders[0]
        raise InputError(f"{subject.capitalize()} is of order {order}. Give `order={order}`.")
    if settings.memory not in ("auto", 0) and (bar := bar_to_memory(settings, tracks.space)):
        raise InputError(
            f"`memory` does not go with {bar}. It is for a transformer of order 2 in flat space, "
            "with random steps along its own heading. Drop one of the two."
        )
    fewest, most = tracks.frame_sizes.min(), tracks.frame_sizes.max()
    if traits.one_count and fewest < most:
        raise InputError(
            f"{tracks.source}: {subject} needs the same number of particles in every frame, and "
            f"the count changes from {fewest:,} to {most:,}. Use a model of any count, such as "
            "transformer."
        )
    if tracks.space.curved and not traits.needs_ids:
        raise InputError(f"{subject.capitalize()} is for flat space. On the sphere, use `steer`.")
    if tracks.space.walled and not traits.needs_ids:
        raise InputError(f"{subject.capitalize()} takes no account of walls. Drop `arena`.")
    if traits.needs_ids and len(kinds := kinds_in(tracks)) > traits.most_kinds:
        raise InputError(
            f"{tracks.source} has {len(kinds):,} kinds ({', '.join(kinds[:3])}, ...), and "
            f"{subject} tells at most {traits.most_kinds} apart. Merge some, or rename the kind "
            "column."
        )
    if holds_anywhere(tracks.space) and settings.model in MODELS.keys() - {"transformer"}:
        raise InputError(
            f"{subject.capitalize()} takes no account of an `exit`, or of several arenas. Use "
            "`model='transformer'`."
        )
    _require_driven(settings.driven, tracks)
    if settings.individuals and ((tracks.id.codes < 0).all() or most == 1):
        raise InputError(
            f"{tracks.source}: `individuals` needs a group whose members have ids. Give one, or "
            "drop it."
        )
    if settings.own_term == "walls" and not tracks.space.walled:
        raise InputError(f"`own_term='walls'` needs walls, and {tracks.source} has no `arena`.")
    if settings.own_term == "none" and most == 1:
        raise InputError(
            f"{tracks.source} has one particle a frame, so `own_term='none'` leaves nothing to "
            "fit. Drop it."
        )
    require_unambiguous(settings.radius, tracks.space)
    confined = (tracks.space.wraps or tracks.space.curved) and traits.confined_symmetries
    if confined and settings.symmetry not in ("auto", *confined):
        raise InputError(
            f"{subject.capitalize()} cannot have `symmetry='{settings.symmetry}'` in "
            f"{tracks.space}. Use `symmetry='{confined[0]}'`, or `model='transformer'`."
        )
