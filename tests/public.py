"""What the tests need from the library, got as a user would get it."""

import re

import numpy as np

import swarmfield as sf


def space(dimension=2, **keywords):
    """The Space that `read` makes of these keywords."""
    return sf.read(np.zeros((1, 1, dimension)), **keywords).space


def offered(choose):
    """The names that a function lists when it is given an unknown one."""
    try:
        choose("unknown")
    except sf.InputError as error:
        return re.search(r"Choose from: ([\w, -]+)", str(error))[1].split(", ")
    raise AssertionError("An unknown name was accepted.")
