"""The numbers that decide what the structured SVM learns."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SvmSettings:
    descriptor: str = "daisy"
    loss: str = "contour"
    c: float | None = None  # without it, C is cross-validated
    seed: int = 0
    passes: int = 8  # without the held-out samples, and as many with; they search every whole view twice
    batch: int = 4  # samples searched under the same weights; fixed, so that threads change nothing
    visits_a_whole_view: int = 4  # the other visits go on from a sample's last violator
    cached_passes: int = 2  # over the planes alone after each pass of searches, at a fiftieth of its cost
    most_planes: int = 8  # of a sample; few more ever hold a share
    plane_bytes: int = 500_000_000
    descriptor_bytes: float = 1.2e9  # about 140 chests with DAISY; others are described anew at each visit
    choices_of_c: tuple[float, ...] = (0.01, 0.04, 0.16, 0.64)  # from hardly leaving the prior to ignoring it
    folds: int = 3
    validation_iterations: int = 8  # of TRW-S; later ones raise the bound but seldom move a landmark
    background_samples: int = 30_000  # descriptors from all over the pictures, enough for their covariance
    cost_deviation: float = 2.2  # of a landmark over a picture: the softmax's, which the search expects
    weakest_spring: float = 0.05  # as a share of its Gaussian stiffness
    margin_a_pixel: float = 0.5  # the energy that the contour loss asks of a landmark that is off
    farthest_px: float = 20.0  # or every violator is a shape crushed into a corner, which teaches nothing
    radius_px: int = 4  # any labelling gives a valid plane, and many quick searches teach more,
    iterations: int = 3  # so windows are small and TRW-S is brief
    most_forbidden: int = 8  # nodes tried for the second best; on a forest the first gives it
