"""What `formula` returns."""

import ast
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from swarmfield.analysis.results import Result
from swarmfield.models import Model
from swarmfield.models.formula_field import FormulaField
from swarmfield.models.record import Estimate

_FITS = 0.1  # the largest relative error of a formula that fits


@dataclass(frozen=True, repr=False)
class Formula(Result):
    """A law as short formulas, in the units of the recording.

    Attributes:
        formula: Each term's function, as text that SymPy reads. An absent pair term is "0".
        forms: The same, with the names of the `coefficients` in place of the fitted numbers.
        coefficients: Each fitted number, with its 95% interval if the model has members.
        relative_error: The root mean square of the formula's field less the model's, over that of
            the model's, on recorded states that the search did not use. No force at all scores 1.
        errors_by_kind: The same for each kind, if the law tells kinds apart.
        curves_error: The relative error that the same terms leave if their functions may have any
            shape, on the states that the search used. No longer formula could do much better.
        held_out: Which states the search did not use.
        front: For each term that was searched, the best `formula` of each `size`, with the
            `relative_error` that it adds to that of free curves.
        model: The formula as a Model, which runs like any other.
    """

    formula: dict[str, str]
    forms: dict[str, str]
    coefficients: dict[str, Estimate]
    relative_error: float
    errors_by_kind: dict[str, float]
    curves_error: float
    held_out: str
    front: pd.DataFrame
    model: Model

    @property
    def fits(self) -> bool:
        """Whether the formula is within 10% of the model, for every kind."""
        return max([self.relative_error, *self.errors_by_kind.values()]) <= _FITS

    @property
    def verdict(self) -> str:
        """Whether a short formula fits, and if none does, why."""
        error = _percent(self.relative_error)
        if self.fits:
            return f"A short formula fits: it differs from the model by {error}."
        verdict = f"No short formula fits: the best one differs from the model by {error}"
        if self.relative_error <= _FITS:
            kind, worst = max(self.errors_by_kind.items(), key=lambda item: item[1])
            return f"{verdict} overall, but by {_percent(worst)} for the kind {kind!r}."
        if self.curves_error > _FITS:
            return (
                f"{verdict}. Even curves of any shape miss the states that they were fitted on by "
                f"{_percent(self.curves_error)}, so the law depends on more than these terms."
            )
        return f"{verdict}."

    @cached_property
    def latex(self) -> dict[str, str]:
        """Each term's function in LaTeX."""
        return {name: _latex(text) for name, text in self.formula.items()}

    def to_dict(self) -> dict[str, object]:
        """The object that the command prints as JSON."""
        return {
            "formula": self.formula,
            "latex": self.latex,
            "forms": self.forms,
            "coefficients": {name: each.to_dict() for name, each in self.coefficients.items()},
            "relative_error": self.relative_error,
            "errors_by_kind": self.errors_by_kind or None,
            "curves_error": self.curves_error,
            "held_out": self.held_out,
            "pooling": self.model.pooling,
            "neighbours": self.model.neighbours or "all",
            "radius": self.model.radius,
            "fits": self.fits,
            "verdict": self.verdict,
            "front": self.front.to_dict("records"),
        }

    def lines(self) -> dict[str, object]:
        field = self.model.field
        assert isinstance(field, FormulaField)
        lines: dict[str, object] = {**self.formula, **field.written_out()}
        if field.local:
            nearest = f"the {field.neighbours} nearest" if field.neighbours else "all"
            lines["j runs over"] = nearest + (f" within {field.radius:g}" if field.radius else "")
        if any(each.interval for each in self.coefficients.values()):
            lines |= {f"form of {name}": text for name, text in self.forms.items() if text != "0"}
            lines |= {f"  {name}": each for name, each in self.coefficients.items()}
        lines |= {f"LaTeX of {name}": text for name, text in self.latex.items() if text != "0"}
        lines["relative error"] = f"{_percent(self.relative_error)}  (on {self.held_out})"
        lines |= {f"  of {kind}": _percent(each) for kind, each in self.errors_by_kind.items()}
        return lines | {"verdict": self.verdict}

    def __repr__(self) -> str:
        return f"<Formula: relative error {_percent(self.relative_error)}>"


def _percent(share: float) -> str:
    if share < 1e-6:
        return "less than 0.0001%"
    return f"{100 * share:.0f}%" if share >= 0.1 else f"{100 * share:.2g}%"


def _latex(text: str) -> str:
    """For text of the search's own making. Decimals pass as symbols, or SymPy would fold them."""
    import sympy  # type: ignore[import-untyped]

    names = {"speed": r"\lVert v \rVert", "depth": r"\mathrm{depth}"}
    symbols, tree = {name: sympy.Symbol(name) for name in names}, ast.parse(text, mode="eval")
    shown = {symbols[name]: each for name, each in names.items()}

    class Decimals(ast.NodeTransformer):
        def visit_Constant(self, node: ast.Constant) -> ast.expr:
            if not isinstance(node.value, float):
                return node
            name, (digits, _, power) = f"a{len(symbols):03}", repr(node.value).partition("e")
            symbols[name] = sympy.Symbol(name)
            shown[symbols[name]] = rf"{digits} \cdot 10^{{{int(power)}}}" if power else digits
            return ast.Name(name)

    expression = sympy.parse_expr(ast.unparse(Decimals().visit(tree)), symbols)
    return str(sympy.latex(expression, symbol_names=shown, mul_symbol="dot"))
