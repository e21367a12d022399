import numpy as np
import pytest

from medmrf import LabelGrids
from medmrf.segmentation.appearance.network.heatmaps import Heatmaps


@pytest.mark.parametrize("ndim", [2, 3])
def test_costs_between_cells_recover_a_parabola(ndim):
    peaks, cell = np.array([[27.0, 38.0, 13.3], [34.0, 29.0, 15.0]])[:, :ndim], np.array([8, 8, 4])[:ndim]
    centres = np.moveaxis(np.indices((8, 9, 7)[:ndim]), 0, -1) * cell + (cell - 1) / 2
    scores = -((centres[..., None, :] - peaks) ** 2).sum(axis=-1).astype(np.float32) / 800
    windows = LabelGrids(peaks - 2, np.array([[9, 7, 3], [1, 8, 5]])[:, :ndim], 0.5)
    costs = np.split(Heatmaps(scores, cell, 8.0, 3.0).landmark_costs(windows), windows.label_counts[:1])
    for own, shape in zip(costs, windows.shape, strict=True):
        squares = ((np.indices(shape) / 2 - 2) ** 2).sum(axis=0).ravel()
        assert np.ptp(own / 3 - squares / 800) < 1e-4
