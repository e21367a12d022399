import numpy as np
import pytest

from medmrf.mrf.energy import Energy
from medmrf.mrf.factors import CliqueTable, Patterns, PnPotts
from medmrf.mrf.pairwise import Potts, Table
from medmrf.runtime.errors import InputError
from tests.solvers import small_models

ZEROS = np.zeros((4, 2))


@pytest.mark.parametrize("kind", ["tables", "distances", "springs", "cliques"])
@pytest.mark.parametrize("seed", range(5))
def test_an_energy_is_the_sum_of_its_terms(kind, seed):
    random = np.random.default_rng(seed)
    model = getattr(small_models, f"with_{kind}")(random, small_models.dense, small_models.COSTS["infinite"])
    for labels in random.integers(model.energy.label_counts, size=(50, 6)):
        assert model.energy(labels) == pytest.approx(model.energies[tuple(labels)])


def test_each_clique_may_have_its_own_costs():
    cliques, tables = [[0, 1, 2], [3, 2, 1]], np.arange(16).reshape(2, 2, 2, 2)
    labels = [1, 1, 1, 0]
    assert Energy(ZEROS, factors=CliqueTable(cliques, tables, [1, 10]))(labels) == 7 + 110
    assert Energy(ZEROS, factors=Patterns(cliques, [[1, 1, 1]], [[2], [3]], [5, 7]))(labels) == 2 + 7
    assert Energy(ZEROS, factors=PnPotts([[0, 1], [1, 2, 3]], [4, 9], [[0, 0.5], [0, 0]]))(labels) == 2 + 9


def test_other_unary_costs_leave_the_first_energy_alone():
    energy = Energy(ZEROS, Potts([(0, 1)], 5))
    assert (energy.with_unary(ZEROS + 1)([0, 1, 0, 0]), energy([0, 1, 0, 0])) == (9, 5)
    with pytest.raises(InputError, match="label counts"):
        energy.with_unary(np.zeros((2, 4)))


def test_narrow_integers_do_not_wrap():
    unary = np.full((4, 2), 2**31 - 1, np.int32)
    assert Energy(unary, Table([(0, 1)], unary[:2], unary[0, :1]))([0] * 4) == pytest.approx(2.0**62)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([[[0, np.nan]]], "unary holds NaN"),
        ([[[0, -np.inf]]], "minus infinity"),
        ([[[1e308, np.inf]]], "overflow"),
        ([[[-1e61, 0]]], "overflow"),
        ([ZEROS + 1j], "complex"),
        ([np.zeros((0, 2))], "at least one node"),
        ([ZEROS, Potts([(0, 1)], 1e300)], "weights .* overflow"),
        ([ZEROS, Potts([(0, 4)])], "node 4"),
        ([ZEROS, Potts(np.array([(0, 2**32 + 1)]))], "node 4294967297"),
        ([ZEROS, Potts([(0, 1), (2,)])], "edges must be a regular array"),
        ([ZEROS, np.eye(2)], "pairwise takes costs"),
        ([ZEROS, (), [Potts([(0, 1)])]], "factors must be"),
        ([ZEROS, (), CliqueTable([[0, 1, 2]], np.zeros((2, 2, 3)))], r"have \[2, 2, 2\] labels"),
        ([ZEROS, (), CliqueTable([[0, 1, 2]], np.zeros((2, 2)))], "does not fit"),
        ([ZEROS, (), CliqueTable([[0, 1, 0]], np.zeros((2, 2, 2)))], "node 0 twice"),
        ([ZEROS, (), CliqueTable([[0]], [np.inf, 0], 0)], "positive weights"),
        ([ZEROS, (), Patterns([[0, 1]], [[0, 2]])], "does not have"),
        ([ZEROS, (), Patterns([[0, 1]], [[0, 1], [0, 1]])], "listed twice"),
        ([ZEROS, (), Patterns([[0, 1]], [[0, 1]], 2, 1)], "more than the default"),
        ([ZEROS, (), Patterns([[0, 1]], [[0, 1]], [0, 0])], "do not fit"),
        ([ZEROS, (), PnPotts([[0, 1], []])], "clique 1 is empty"),
        ([ZEROS, (), PnPotts([0, 1])], "sequence of arrays"),
        ([ZEROS, (), PnPotts([[0, 1]], -1)], "not be negative"),
    ],
)
def test_bad_input_names_its_cause(arguments, cause):
    with pytest.raises(InputError, match=cause):
        Energy(*arguments)
