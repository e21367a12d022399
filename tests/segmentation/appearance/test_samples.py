import numpy as np
import pytest

from medmrf import Case, Image
from medmrf.runtime.progress import unwatched
from medmrf.segmentation.appearance.planning.configurations import plan_sampling
from medmrf.segmentation.appearance.planning.survey import Survey
from medmrf.segmentation.appearance.samples import IGNORED_CODE, prepare_samples


@pytest.mark.parametrize("sample_bytes", [0, 2**50], ids=["in memory", "on disk"])
@pytest.mark.parametrize("shape", [(21, 30), (6, 11, 14)])
def test_samples_keep_values_overlaps_and_ignored_voxels(shape, sample_bytes):
    random = np.random.default_rng(0)
    *masks, ignored = np.pad(
        random.random((4, *np.subtract(shape, 3))) < 0.3, [(0, 0)] + [(3, 0)] * len(shape)
    )
    cases = [
        Case(
            Image.from_array(random.random(shape)),
            masks=dict(zip(names, masks, strict=False)),
            ignored=ignored,
        )
        for names in ("abc", "ab")
    ]
    plan = plan_sampling(Survey.of(cases, unwatched), "abc", "abc")._replace(sample_bytes=sample_bytes)
    assert plan.is_streamed == bool(sample_bytes)
    (samples,) = prepare_samples(cases, plan, np.zeros(2, bool), unwatched)
    assert [sample.is_labelled.tolist() for sample in samples] == [[True] * 3, [True, True, False]]
    for case, sample in zip(cases, samples, strict=True):
        expected = plan.normalisation(case.image, case.image.grid).voxels
        np.testing.assert_allclose(sample.image.voxels, expected, atol=1e-4)
        assert np.count_nonzero(sample.labels() == IGNORED_CODE) == ignored.sum()
        for region, mask in enumerate(case.masks.values()):
            np.testing.assert_array_equal(sample.mask(region), mask & ~ignored)
