"""How a result that holds tables is shown."""

import pandas as pd

from swarmfield.notes import Tabulated, counted

_MOST_ROWS = 40  # of a longer table, only the ends are shown
_short = "{:.4g}".format


class Result(Tabulated):
    """In a notebook, its `lines` and then the tables that it has. Showing it computes no table."""

    def _repr_html_(self) -> str:
        parts = [super()._repr_html_()]
        for name, table in vars(self).items():  # a cached property is here once it is computed
            if isinstance(table, pd.DataFrame) and len(table):
                shown = table.dropna(subset="value") if "value" in table else table
                rows = None if len(shown) <= _MOST_ROWS else 10
                body = shown.to_html(index=False, max_rows=rows, float_format=_short, na_rep="")
                parts.append(f"<p><code>{name}</code>, {counted(len(table), 'row')}</p>{body}")
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
