"""The choices that training offers."""

from dataclasses import dataclass

from medmrf.runtime.errors import InputError

CHOICES = {
    "appearance": ("network", "daisy", "sift4", "sift8", "regions"),
    "effort": ("quick", "normal", "thorough"),
    "learner": ("softmax", "svm"),
    "loss": ("contour", "zero-one"),
    "graph": ("loopy", "chains"),
}


@dataclass(frozen=True)
class TrainingOptions:
    """`effort` sets the network's number of steps, unless `steps` does.

    The landmarks of `open_structures` form no closed contour, and give no mask. `learner` is for the
    descriptors; `loss` and `svm_c` are for the learner "svm", which cross-validates C if none is given.
    """

    appearance: str = "network"
    effort: str = "normal"
    steps: int | None = None
    seed: int = 0
    open_structures: tuple[str, ...] = ()
    graph: str = "loopy"
    learner: str = "softmax"
    loss: str = "contour"
    svm_c: float | None = None

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise InputError(f"{name} must be one of {', '.join(choices)}, not {getattr(self, name)}")
        if self.steps is not None and self.steps < 1:
            raise InputError(f"steps must be at least 1, not {self.steps}")
        if self.seed < 0:
            raise InputError(f"seed must not be negative, not {self.seed}")
        if self.svm_c is not None and not 0 < self.svm_c < float("inf"):
            raise InputError(f"the SVM's C must be a positive number, not {self.svm_c}")
        if self.learner == "svm" and self.appearance in ("network", "regions"):
            raise InputError("the learner svm needs the appearance daisy, sift4 or sift8")
