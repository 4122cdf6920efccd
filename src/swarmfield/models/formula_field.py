"""A law that is written out as formulas, which its config holds as text.

A model folder holds no code. So the text is never run: it is parsed, checked against a short list
of operations, and computed by `value_of`.
"""

import ast
import math
import operator
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from swarmfield.core import Cloud, Pairs, Response
from swarmfield.core.cloud import with_columns
from swarmfield.data import axis_names
from swarmfield.models.config import ModelConfig
from swarmfield.models.features import walls_around
from swarmfield.models.input_features import driven_in
from swarmfield.models.learned_field import LearnedField

FORMULA = "formula"
PAIR_QUANTITIES = ("attraction", "alignment")

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}
_ARGUMENTS = dict.fromkeys(("exp", "log", "sqrt", "tanh", "cosh", "sin", "cos"), 1) | {"Max": 2}
_ALLOWED_TEXT = re.compile(r"[\w .,()*/+-]{1,4000}", re.ASCII)
_DEEPEST = 100
_WEIGHT = "own weight"  # the column of the weights as they were before any pooling


def parsed(text: str, variables: Collection[str]) -> ast.expr:
    """Raises ValueError for anything but arithmetic on finite numbers and these variables."""

    def allowed(node: ast.expr, depth: int) -> bool:
        match node:
            case ast.Constant(value=int() | float() as value):
                return not isinstance(value, bool) and value < 1e308
            case ast.Name(id=name):
                return name in variables
            case ast.UnaryOp(op=ast.USub()):
                parts = [node.operand]
            case ast.BinOp() if type(node.op) in _OPERATORS:
                parts = [node.left, node.right]
            case ast.Call(ast.Name(id=name), parts, []) if _ARGUMENTS.get(name) == len(parts):
                pass
            case _:
                return False
        return depth < _DEEPEST and all(allowed(part, depth + 1) for part in parts)

    try:
        tree = ast.parse(text, mode="eval").body if _ALLOWED_TEXT.fullmatch(text) else None
    except (SyntaxError, RecursionError, MemoryError):
        tree = None
    if tree is None or not allowed(tree, 0):
        raise ValueError(f"terms holds {text!r:.60}, which is no formula of {', '.join(variables)}")
    return tree


def value_of(tree: Any, variables: Mapping[str, Any], library: Any) -> Any:
    """Compute a tree from `parsed`, with NumPy or PyTorch as the library."""
    kind = type(tree)
    if kind is ast.Name:
        return variables[tree.id]
    if kind is ast.BinOp:
        left = value_of(tree.left, variables, library)
        return _OPERATORS[type(tree.op)](left, value_of(tree.right, variables, library))
    if kind is ast.Constant:
        return library.asarray(float(tree.value), dtype=library.float64)
    if kind is ast.UnaryOp:
        return -value_of(tree.operand, variables, library)
    function = getattr(library, "maximum" if tree.func.id == "Max" else tree.func.id)
    return function(*(value_of(each, variables, library) for each in tree.args))


class Term(NamedTuple):
    """One part of a law: a function that multiplies a vector, for particles of one kind."""

    quantity: str  # attraction, alignment, propulsion, wall or force
    kind: int = 0
    other: int = 0  # the neighbour's kind, or the axis of a force
    divides: bool = False  # whether it is the w(r) whose mean divides a pair quantity

    def name(self, config: ModelConfig) -> str:
        # Quotes keep the names apart, whatever the kinds are called.
        kinds = [each if each.isidentifier() else repr(each) for each in config.kinds]
        whose = f" of {kinds[self.kind]}" if len(kinds) > 1 else ""
        if self.divides:
            return f"{self.quantity} denominator{whose}"
        if self.quantity == "force":
            return f"force along {axis_names('x', config.dimension)[self.other]}{whose}"
        if self.quantity in PAIR_QUANTITIES and whose:
            link = "to" if self.quantity == "attraction" else "with"
            return f"{self.quantity}{whose} {link} {kinds[self.other]}"
        return self.quantity + whose

    def variables(self, config: ModelConfig) -> list[str]:
        if self.quantity == "force":
            return axis_names("x", config.dimension)
        return [{"propulsion": "speed", "wall": "depth"}.get(self.quantity, "r")]

    def in_law(self, config: ModelConfig, text: str) -> str:
        """The function with all that it multiplies."""
        pooled = f"{config.pooling}_j [{text}]"
        if self.quantity not in PAIR_QUANTITIES:
            own = {"propulsion": f"[{text}] v", "wall": f"sum_walls [{text}] n"}
            return own.get(self.quantity, text)
        if self.divides:
            return pooled
        if config.kinds and config.kinds[self.other] in config.driven:
            pooled = f"sum_j [{text}]"
        return f"{pooled} {'dx' if self.quantity == 'attraction' else 'dv'}"


def possible_terms(config: ModelConfig) -> list[Term]:
    """A driven kind has no terms of its own, but others have terms for it."""
    kinds, terms = range(max(1, len(config.kinds))), []
    for kind in (n for n in kinds if not config.kinds or config.kinds[n] not in config.driven):
        for quantity in PAIR_QUANTITIES[: config.order]:
            terms += [Term(quantity, kind, other) for other in kinds]
            terms.append(Term(quantity, kind, divides=True))
        terms += [Term("propulsion", kind)] * (config.order - 1) + [Term("wall", kind)]
        terms += [Term("force", kind, axis) for axis in range(config.dimension)]
    return terms


class FormulaField(LearnedField, name=FORMULA):
    """The sum of `config.terms`, in the user's units. A term that is not listed is zero."""

    usual_tolerance = 1e-8

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.own = nn.ModuleDict()  # here `own_term` only says which terms there are
        named = {term.name(config): term for term in possible_terms(config)}
        self.trees: dict[Term, ast.expr] = {}
        for name, text in config.terms:
            if name not in named or named[name] in self.trees:
                raise ValueError(f"terms holds the name {name!r:.60}, which is unknown or repeated")
            variables = named[name].variables(config)
            self.trees[named[name]] = tree = parsed(text, variables)
            usual = torch.tensor(config.scales.pair_distance, dtype=torch.float64)
            if not math.isfinite(value_of(tree, dict.fromkeys(variables, usual), torch)):
                raise ValueError(f"terms holds {text!r:.60}, which is not finite")

    def written_out(self) -> dict[str, str]:
        """Each term by name, with the vector that it multiplies."""
        terms = zip(self.trees, self.config.terms, strict=True)
        return {name: term.in_law(self.config, text) for term, (name, text) in terms}

    def pairs_in(self, cloud: Cloud, law: Callable[[Pairs, Cloud], Tensor]) -> Response:
        """For a law of pairs in which each neighbour in a sum, and each driven one, counts once."""
        config, driven = self.config, driven_in(self.config, cloud)

        def reweighted(pairs: Pairs, queries: Cloud) -> Tensor:
            if _WEIGHT in pairs.columns:
                whole = pairs.column(_WEIGHT) * (pairs.weights > 0)
                pairs = pairs._replace(weights=whole.where(whole > 0, pairs.weights))
            return law(pairs, queries)

        if config.pooling == "sum":
            cloud = with_columns(cloud, {_WEIGHT: cloud.weights})
        elif driven is not None:
            cloud = with_columns(cloud, {_WEIGHT: cloud.weights * driven})
        return self.pair_finder(cloud).answering(reweighted)

    def interaction(self, cloud: Cloud) -> Response:
        social = any(term.quantity in PAIR_QUANTITIES for term in self.trees)
        pooled = self.pairs_in(cloud, self._pooled) if social else None

        def respond(queries: Cloud, members: Tensor | None) -> Tensor:
            total = self._own(queries) + (pooled(queries, members) if pooled else 0.0)
            return (total / self.config.scales.output).to(queries.states.dtype)

        return respond

    def _pooled(self, pairs: Pairs, queries: Cloud) -> Tensor:
        # A pair that is not felt may lie where the formula overflows.
        squared = pairs.dx.double().square().sum(0) * (pairs.weights > 0)
        total = squared.new_zeros(pairs.dx.shape[:-1])
        for term in (t for t in self.trees if t.quantity in PAIR_QUANTITIES and not t.divides):
            weights = pairs.weights * self._at_length(term, squared)
            if len(self.kinds) > 1:
                weights = weights * (pairs.column("kind") == term.other)
            part = (weights * (pairs.dx if term.quantity == "attraction" else pairs.dv)).sum(-1)
            if (below := Term(term.quantity, term.kind, divides=True)) in self.trees:
                mass = (pairs.weights * self._at_length(below, squared)).sum(-1)
                part = part / mass.where(mass > 1e-150, torch.inf)
            total = total + self._of_kind(term, queries, part)
        return total

    def _own(self, queries: Cloud) -> Tensor:
        config, states = self.config, queries.states.double().movedim(-1, 0)
        positions, velocities = states[: config.dimension], states[config.dimension :]
        total = torch.zeros_like(positions)
        for term, tree in self.trees.items():
            if term.quantity == "propulsion":
                part = self._at_length(term, velocities.square().sum(0)) * velocities
            elif term.quantity == "wall" and config.space.walled:
                depths, normals = walls_around(config, queries)
                squared = (depths * config.scales.extent).square()
                part = (self._at_length(term, squared) * normals).sum(-1)
            elif term.quantity == "force":
                place = dict(zip(term.variables(config), positions, strict=True))
                axis = torch.eye(config.dimension).to(total)[term.other, :, None, None]
                part = axis * value_of(tree, place, torch)
            else:
                continue
            total = total + self._of_kind(term, queries, part)
        return total

    def _at_length(self, term: Term, squared: Tensor) -> Tensor:
        """The term at the root of `squared`. One that has no finite value at 0 is 0 there."""
        tree, [variable] = self.trees[term], term.variables(self.config)
        apart = squared > 0
        lengths = squared.where(apart, self.config.scales.pair_distance**2).sqrt()
        at_zero = value_of(tree, {variable: squared.new_zeros(())}, torch).nan_to_num(0.0, 0.0, 0.0)
        return torch.where(apart, value_of(tree, {variable: lengths}, torch), at_zero)

    def _of_kind(self, term: Term, queries: Cloud, values: Tensor) -> Tensor:
        if len(self.kinds) < 2:
            return values
        return values.where(queries.columns["kind"] == term.kind, 0.0)
