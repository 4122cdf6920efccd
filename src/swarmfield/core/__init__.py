"""Cloud and Field, the two types that every computation shares."""

from swarmfield.core.binding import FieldLike, States, as_field, bind, motion_for
from swarmfield.core.calling import Response
from swarmfield.core.cloud import Cloud, first_members, normalised
from swarmfield.core.description import Description, Seen, TrainingSet
from swarmfield.core.devices import choose_device
from swarmfield.core.field import Field, describe, replaced, uniform_states
from swarmfield.core.pairs import PairFinder, Pairs
from swarmfield.core.processes import ALONE, ProcessGroup
from swarmfield.core.progress import Monitor
from swarmfield.core.scores import Scores
from swarmfield.core.windows import cut_window, law_of
