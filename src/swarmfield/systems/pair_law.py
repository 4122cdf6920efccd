"""A known system whose law is written on all pairs."""

from abc import abstractmethod

from torch import Tensor

from swarmfield.core.cloud import Cloud
from swarmfield.core.field import Response
from swarmfield.core.pairs import PairFinder, Pairs
from swarmfield.systems.known import System


class PairLaw(System):
    """In subclasses' formulas, dx = x_j - x_i, dv = v_j - v_i, r = |dx|, and j runs over all."""

    @abstractmethod
    def law(self, pairs: Pairs, states: Tensor) -> Tensor:
        """The field at the queries, whose `states` are (batch, queries, order x d)."""

    def prepare(self, t: float, cloud: Cloud) -> Response:
        find_pairs = PairFinder(cloud, self.space, self.order, None)
        return lambda queries, members: self.law(find_pairs(queries, members), queries.states)
