from functools import partial

import numpy as np
import pytest

from medmrf.imaging.case import Case, LabelMasks, LazyCase, LazyCases
from medmrf.imaging.image import Image
from medmrf.runtime.errors import InputError

LABELS = np.arange(6, dtype=np.uint8).reshape(2, 3) % 3
IMAGE = Image.from_array(LABELS)


def test_a_case_keeps_a_label_map_whole_and_makes_its_masks_on_demand():
    case = Case(IMAGE, masks=LabelMasks(LABELS, {"tumour": [2], "liver": [1, 2], "absent": [300]}))
    assert case.masks.labels is LABELS
    np.testing.assert_equal(
        dict(case.masks), {"tumour": LABELS == 2, "liver": LABELS > 0, "absent": LABELS > 9}
    )


@pytest.mark.parametrize(
    "truth",
    [
        {"masks": {"a": LABELS.T}},
        {"masks": LabelMasks(LABELS.T, {"a": [1]})},
        {"ignored": LABELS.T},
        {"probabilities": {"a": LABELS.T}},
    ],
)
def test_truth_of_another_shape_is_refused(truth):
    with pytest.raises(InputError, match=r"case c: .* has shape \(3, 2\), but the image has \(2, 3\)"):
        Case(IMAGE, id="c", **truth)


def test_lazy_cases_are_read_only_when_indexed():
    read = []

    def load(name):
        read.append(name)
        return Case(IMAGE, id=name)

    cases = LazyCases([LazyCase(name, "p", partial(load, name)) for name in "abcd"])
    chosen = cases[1:].subset([2, 0])
    assert (chosen.ids, chosen.patients, read) == (["d", "b"], ["p", "p"], [])
    assert [case.id for case in chosen] == read == ["d", "b"]
