"""Observations in long form, and what can be derived from them. Imports no torch."""

from swarmfield.data.assembly import Observations, assemble
from swarmfield.data.estimator import Estimator
from swarmfield.data.motion import Motion, estimate_motion
from swarmfield.data.segments import Segments, find_segments
from swarmfield.data.tracks import FRAMES, Labels, Tracks, Units, axis_names, coded
