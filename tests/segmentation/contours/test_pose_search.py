from dataclasses import replace

import numpy as np
import pytest

import medmrf
from medmrf.segmentation.appearance.network.heatmaps import Heatmaps
from medmrf.segmentation.costs import Costs
from medmrf.shapes.alignment import scale_of

CELL = 2


def test_an_enlarged_view_does_not_beat_a_clearly_better_fit_by_its_many_cells():
    cases = [medmrf.chest_phantom(seed, 64) for seed in range(3)]
    model, image = medmrf.train(cases, medmrf.TrainingOptions(steps=1)), cases[0].image
    search = replace(model.predictor, worst_normal_misfit=None, augmentations=())
    true_scale = scale_of(search.poses.candidates(image.grid)[0])

    def appearance(view):
        """Show the mean shape in every view, and most surely at the true scale."""
        grid, mean = view.image.grid, search.poses.mean
        cells = np.array(grid.shape) // CELL
        peaks = np.rint((mean - mean.mean(axis=0)) / CELL + cells / 2).clip(0, cells - 1).astype(int)
        chance = 0.9 if scale_of(grid.affine) == pytest.approx(true_scale, rel=0.05) else 0.24
        chances = np.full((*cells, len(mean)), (1 - chance) / cells.prod(), np.float32)
        chances[*peaks.T, np.arange(len(mean))] = chance
        regions = np.zeros((len(model.regions), *grid.shape), np.float32)
        return Costs(regions, Heatmaps(np.log(chances), np.full(2, CELL), 8.0, 1.0))

    def found_scale(search):
        return scale_of(search.predict(image, image, appearance, model.regions).frame.affine) / true_scale

    assert found_scale(search) == pytest.approx(1, abs=0.05)
    assert found_scale(replace(search, chance_share=1.0)) < 0.6
