"""The grammar of formulas: a sum of products, with factors that all its summands share.

Each summand has an amplitude, in which the formula is linear. A factor is a shape in the variable
r, whose capital letters are its constants: L is a length, A the square of one, M a place on the
axis of r, P any exponent and Q a positive one.
"""

import ast
import math
import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cache
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from swarmfield.arrays import Floats
from swarmfield.models.formula_field import parsed, value_of

POWERS = ("*r", "/r", "*r**2", "/r**2", "*r**P")
SHAPES = (
    *POWERS,
    "*(r - M)",
    "*log(r/L)",
    "*log(1 + r/L)",
    "*exp(-r/L)",
    "*exp(r/L)",
    "*exp(-r**2/A)",
    "*exp(-(r/L)**Q)",
    "*exp(-(r - M)**2/A)",
    "/(1 + r/L)",
    "/(1 + r**2/A)",
    "/(1 + (r/L)**Q)",
    "/(1 + r/L)**Q",
    "/(1 + r**2/A)**Q",
    "/sqrt(1 + r**2/A)",
    "/(1 + (r - M)**2/A)",
    "/(1 + exp((r - M)/L))",
    "/cosh(r/L)**Q",
    "*tanh(r/L)",
    "*tanh((r - M)/L)",
    "*cos(r/L)",
    "*sin(r/L)",
    "*Max(0, 1 - r/L)",
    "*Max(0, 1 - r/L)**Q",
)
AMPLITUDE = "C"
_LETTER = re.compile(r"\b[LAMPQ]\b")


class Factor(NamedTuple):
    shape: str
    constants: tuple[float, ...] = ()


Product = tuple[Factor, ...]


class Form(NamedTuple):
    """With no summands it is zero. A summand with no factors is its amplitude alone."""

    summands: tuple[Product, ...] = ()
    shared: Product = ()
    amplitudes: tuple[float, ...] = ()

    @property
    def factors(self) -> list[Factor]:
        return [*chain(*self.summands), *self.shared]

    @property
    def constants(self) -> list[float]:
        """The amplitudes, and then those of the `factors`."""
        amplitudes = self.amplitudes or (1.0,) * len(self.summands)
        return [*amplitudes, *chain(*(factor.constants for factor in self.factors))]

    @property
    def letters(self) -> str:
        """What each of the `constants` is."""
        return AMPLITUDE * len(self.summands) + "".join(letters_of(f.shape) for f in self.factors)

    @property
    def size(self) -> int:
        """Operations and constants together. Each summand is added to the law, and is scaled.

        Shared constants count one more, so that a sum of exponentials is not written as a product.
        """
        nested = any(factor.constants for factor in self.shared)
        return (
            nested + 2 * len(self.summands) + sum(_size_of(factor.shape) for factor in self.factors)
        )

    @property
    def structure(self) -> tuple[object, ...]:
        """The same for forms that differ only in their constants, or in order."""
        shapes = [tuple(sorted(f.shape for f in each)) for each in (self.shared, *self.summands)]
        return shapes[0], *sorted(shapes[1:])

    def with_constants(self, constants: Sequence[Any]) -> "Form":
        left = iter(constants)
        amplitudes = tuple(islice(left, len(self.summands)))
        *summands, shared = (
            tuple(Factor(f.shape, tuple(islice(left, len(f.constants)))) for f in product)
            for product in (*self.summands, self.shared)
        )
        return Form(tuple(summands), shared, amplitudes)

    def values(self, at: Floats) -> Floats:
        def product(factors: Product) -> Floats:
            return math.prod((factor_values(*f, at) for f in factors), start=np.ones(len(at)))

        parts = zip(self.amplitudes, self.summands, strict=True)
        return sum(amplitude * product(each) for amplitude, each in parts) * product(self.shared)

    def positive_first(self) -> "Form":
        order = sorted(range(len(self.amplitudes)), key=lambda n: self.amplitudes[n] < 0)
        summands = tuple(self.summands[n] for n in order)
        return Form(summands, self.shared, tuple(self.amplitudes[n] for n in order))

    def text(self, variable: str = "r", names: Sequence[str] | None = None) -> str:
        """As SymPy reads it, with its numbers or with these names in their place."""
        form = self.with_constants(names or [f"({number_text(c)})" for c in self.constants])

        def product(factors: Product) -> str:
            return "".join(_filled(factor, variable) for factor in factors)

        parts = [f"{c}{product(f)}" for c, f in zip(form.amplitudes, form.summands, strict=True)]
        return tidied(f"({' + '.join(parts) or 0}){product(form.shared)}")


@cache
def letters_of(shape: str) -> str:
    return "".join(_LETTER.findall(shape))


def factor_values(shape: str, constants: Sequence[Any], at: Floats) -> Floats:
    """The constants may be arrays that broadcast against the places `at`."""
    variables = dict(zip(letters_of(shape), constants, strict=True), r=at)
    return np.asarray(value_of(_tree_of(shape), variables, np))


@cache
def _tree_of(shape: str) -> ast.expr:
    return parsed(f"1{shape}".removeprefix("1*"), ["r", *letters_of(shape)])


@cache
def _size_of(shape: str) -> int:
    nodes = ast.walk(ast.parse(f"1{shape}"))
    return sum(isinstance(node, ast.BinOp | ast.Call) for node in nodes) + len(letters_of(shape))


def _filled(factor: Factor, variable: str) -> str:
    constants: Iterator[object] = iter(factor.constants)
    return _LETTER.sub(lambda _: str(next(constants)), re.sub(r"\br\b", variable, factor.shape))


def number_text(number: float) -> str:
    """It reads back as the same number. A third, say, is written as a fraction."""
    if float(text := f"{number:.12g}") == number:
        return text
    fraction = Fraction(number).limit_denominator(12)
    return str(fraction) if float(fraction) == number else repr(float(number))


def tidied(text: str) -> str:
    """Without needless brackets, ones, zeros and double signs."""
    tree = _Tidier().visit(ast.parse(text, mode="eval"))
    return re.sub(r" (\*\*|\*|/) ", r"\1", ast.unparse(tree))


class _Tidier(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        left, op, right = node.left, node.op, node.right
        match left, op, right:
            case _, ast.Mult() | ast.Div() | ast.Pow(), ast.Constant(1):
                return left
            case _, ast.Add() | ast.Sub(), ast.Constant(0):
                return left
            case ast.Constant(1), ast.Mult(), _:
                return right
            case ast.UnaryOp(operand=ast.Constant(1)), ast.Mult(), _:
                return ast.UnaryOp(ast.USub(), right)
            case _, ast.Div(), ast.BinOp(ast.Constant(1), ast.Div(), whole):
                return ast.BinOp(left, ast.Mult(), whole)
            case _, ast.Add() | ast.Sub(), _ if positive := _negated(right):
                return ast.BinOp(left, ast.Sub() if type(op) is ast.Add else ast.Add(), positive)
        return node


def _negated(node: ast.expr) -> ast.expr | None:
    """A product without its leading minus sign, if it has one."""
    match node:
        case ast.UnaryOp():
            return node.operand
        case ast.BinOp(left, ast.Mult() | ast.Div(), right) if positive := _negated(left):
            return ast.BinOp(positive, node.op, right)
    return None
