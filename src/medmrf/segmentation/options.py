"""The choices that training offers."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from medmrf.runtime.errors import InputError


class Plugin(NamedTuple):
    """An appearance: the module that has its `learn(task)`, and the class that a model stores.

    A class that lies in another module is named as `module:Class`.
    """

    module: str
    stored_class: str
    dimensions: tuple[int, ...] = (2, 3)
    gives_regions: bool = True

    @property
    def class_path(self) -> str:
        return self.stored_class if ":" in self.stored_class else f"{self.module}:{self.stored_class}"


_NETWORK = Plugin(
    "medmrf.segmentation.appearance.network.learning",
    "medmrf.segmentation.appearance.network.appearance:NetworkAppearance",
)
_DESCRIPTORS = Plugin(
    "medmrf.segmentation.appearance.descriptors.learning", "TemplateAppearance", (2,), False
)
APPEARANCES = {
    "network": _NETWORK,
    "daisy": _DESCRIPTORS,
    "sift4": _DESCRIPTORS,
    "sift8": _DESCRIPTORS,
    "regions": _NETWORK._replace(dimensions=(3,)),
    "given": Plugin("medmrf.segmentation.appearance.given", "GivenAppearance"),
}
KINDS = ("shape", "free", "points")
CHOICES: dict[str, Collection[str]] = {
    "appearance": APPEARANCES,
    "effort": ("quick", "normal", "thorough"),
    "learner": ("softmax", "svm"),
    "loss": ("contour", "zero-one"),
    "graph": ("loopy", "chains"),
}


@dataclass(frozen=True)
class TrainingOptions:
    """The options of `medmrf train`.

    Parameters
    ----------
    appearance
        "network", or another program's probabilities as "given"; in 2D also "daisy", "sift4" or "sift8";
        in 3D also "regions".
    effort
        "quick", "normal" or "thorough": sets the network's number of steps.
    steps
        The network's steps, whatever the effort.
    seed
        The same cases, options and seed give the same model, on any number of threads.
    open_structures
        The landmarks of these form no closed contour, and give no mask.
    graph
        "loopy", or "chains" that neither close nor join.
    learner
        For descriptors: "softmax", or the structured "svm".
    loss
        The SVM's: "contour" or "zero-one".
    svm_c
        The SVM's C. Without it, C is cross-validated.
    start_from
        An earlier `Model` with a network and the same channels, whose weights are the first. Training is then
        shorter. Give all the cases, old and new; they may have new structures.
    kinds
        Maps a structure to "shape", "free" or "points". Training chooses the kinds of all others.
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
    start_from: Any = field(default=None, repr=False)  # a `Model`, which lies in a layer above
    kinds: Mapping[str, str] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise InputError(f"{name} must be one of {', '.join(choices)}, not {getattr(self, name)}")
        for name, kind in self.kinds.items():
            if kind not in KINDS:
                raise InputError(f"the kind of {name} must be one of {', '.join(KINDS)}, not {kind}")
            if kind != "points" and name in self.open_structures:
                raise InputError(f"{name} cannot be both open and of the kind {kind}")
        if self.steps is not None and self.steps < 1:
            raise InputError(f"steps must be at least 1, not {self.steps}")
        if self.seed < 0:
            raise InputError(f"seed must not be negative, not {self.seed}")
        if self.svm_c is not None and not 0 < self.svm_c < float("inf"):
            raise InputError(f"the SVM's C must be a positive number, not {self.svm_c}")
        if self.start_from is not None:
            earlier = type(self.start_from.appearance)
            is_network = f"{earlier.__module__}:{earlier.__name__}" == _NETWORK.class_path
            if not is_network or APPEARANCES[self.appearance].module != _NETWORK.module:
                raise InputError("only a network can start from an earlier model, and only from a network")
        if self.learner == "svm" and APPEARANCES[self.appearance] != _DESCRIPTORS:
            raise InputError("the learner svm needs the appearance daisy, sift4 or sift8")
