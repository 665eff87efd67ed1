"""What the property tests share. FUZZ_EXAMPLES=5000 makes a longer search of them."""

import copy
import os

import hypothesis
from hypothesis import strategies as st

_seeded = hypothesis.settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 40)),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(max_size=8)
JSON = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("abx"), inner, max_size=3),
    max_leaves=6,
)


def given(*strategies):
    return lambda test: _seeded(hypothesis.given(*strategies)(test))


def made_of(*pieces, most=20):
    """Text from a syntax's own pieces gets further into its parser than random text does."""
    return st.lists(st.sampled_from(pieces), max_size=most).map("".join)


def split(data, whole):
    cuts = sorted(data.draw(st.lists(st.integers(0, len(whole)), max_size=8)))
    return [whole[a:b] for a, b in zip([0, *cuts], [*cuts, len(whole)], strict=True) if a < b]


@st.composite
def mutated(draw, value, replacements=JSON):
    """A JSON value with a few of its members replaced or dropped."""
    value = copy.deepcopy(value)
    for _ in range(draw(st.integers(1, 3))):
        if places := list(_places(value)):
            holder, key = places[draw(st.integers(0, len(places) - 1))]
            if draw(st.booleans()):
                holder[key] = draw(replacements)
            else:
                del holder[key]
    return value


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])
