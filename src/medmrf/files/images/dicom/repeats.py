"""What tells apart the frames at one position: a channel, such as an echo or a b-value, or a time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from medmrf.files.images.dicom.tags import PRIVATE_TAGS, Tags

CHANNEL_NUMBERS = (
    *("EffectiveEchoTime", "EchoNumbers", "EchoTime", "InversionTime", "InversionTimes", "FlipAngle"),
    *("DiffusionGradientOrientation", "SiemensGradient", "KVP", "MonoenergeticEnergyEquivalent"),
)
CHANNEL_WORDS = ("ImageType", "FrameType", "ComplexImageComponent", "ConvolutionKernel", "DataType")
TIME_NUMBERS = (
    "TemporalPositionIdentifier",
    "TemporalPositionIndex",
    "NominalCardiacTriggerDelayTime",
    "TriggerTime",
)
PHASE_NUMBERS = (
    *("NominalPercentageOfCardiacPhase", "NominalPercentageOfRespiratoryPhase", "FrameReferenceTime"),
    *("TemporalPositionTimeOffset", "AcquisitionNumber"),
)
CLOCK_WORDS = ("AcquisitionDate", "AcquisitionTime", "FrameAcquisitionDateTime")
KEYWORDS = (
    *(*CHANNEL_NUMBERS, *CHANNEL_WORDS, *TIME_NUMBERS, *PHASE_NUMBERS, *CLOCK_WORDS, *PRIVATE_TAGS),
    *("DiffusionBValue", "Manufacturer", "InstanceNumber", "DimensionIndexValues"),
)
# Tags with one entry for each frame of a file, mostly in nuclear medicine.
CHANNEL_VECTORS = ("EnergyWindowVector", "DetectorVector")
TIME_VECTORS = (
    *("PhaseVector", "RotationVector", "RRIntervalVector", "TimeSlotVector", "TimeSliceVector"),
    *("AngularViewVector", "FramePrimaryAngleVector", "FrameSecondaryAngleVector"),
)
FILM_TAGS = ("FrameTime", "FrameTimeVector", "CineRate", "RecommendedDisplayFrameRate")
# Their frames are slices only where the file gives these a thickness.
FLAT_MODALITIES = ("CR", "DX", "ES", "IVUS", "OP", "RF", "RTIMAGE", "US", "XA", "XC")
B_VALUE_TAGS = {"SIEMENS": "SiemensBValue", "GE": "GeBValue", "PHILIPS": "PhilipsBValue"}
# GE adds multiples of this to some b-values.
GE_OFFSET = 10**9


@dataclass(frozen=True)
class Repeat:
    """Most series have no repeats, so the tags are parsed only when asked for."""

    tags: Tags
    view: tuple[float, ...] = ()
    step: tuple[float, ...] = ()
    film_time_s: float | None = None

    @cached_property
    def b_value(self) -> float:
        own = B_VALUE_TAGS.get(self.tags.text("Manufacturer").upper().partition(" ")[0], "DiffusionBValue")
        return round(self.tags.number("DiffusionBValue", own) % GE_OFFSET)

    @cached_property
    def channel(self) -> tuple[object, ...]:
        numbers = (self.tags.numbers(keyword) for keyword in CHANNEL_NUMBERS)
        return (self.b_value, *numbers, *map(self.tags.words, CHANNEL_WORDS), self.view)

    @cached_property
    def time(self) -> tuple[object, ...]:
        return (*map(self.tags.number, TIME_NUMBERS), self.step)

    @cached_property
    def meaning(self) -> tuple[object, ...]:
        """All that the header says of the frame, with what says most first."""
        later = (*map(self.tags.number, PHASE_NUMBERS), *map(self.tags.words, CLOCK_WORDS))
        return (*self.channel, *self.time, *later, self.tags.numbers("DimensionIndexValues"))

    @property
    def instance_number(self) -> float:
        return self.tags.number("InstanceNumber")

    @property
    def listing_order(self) -> tuple[float, ...]:
        """The order of the labels, such as 3_1 and 3_2, which users keep in their tables."""
        keywords = (*CHANNEL_NUMBERS[:2], *TIME_NUMBERS, "AcquisitionNumber", "InstanceNumber")
        return tuple(map(self.tags.number, keywords))

    @property
    def clocks_s(self) -> tuple[float | None, ...]:
        """The frame's time by each clock that a file may keep, the most exact first."""
        delays = ("NominalCardiacTriggerDelayTime", "TriggerTime", "FrameReferenceTime")
        clock = self.tags.text("FrameAcquisitionDateTime")[8:21] or self.tags.text("AcquisitionTime")
        try:
            of_day = 3600 * int(clock[:2]) + 60 * int(clock[2:4]) + float(clock[4:])
        except ValueError:
            of_day = None
        offset = self.tags.number("TemporalPositionTimeOffset")
        return (self.film_time_s, offset, *(self.tags.number(keyword) / 1000 for keyword in delays), of_day)


def repeats_of(top: Tags, frames: list[Tags]) -> list[Repeat]:
    """Describe each frame of a file, by its own tags and by the lists at the `top`."""
    if (count := len(frames)) == 1:
        return [Repeat(frames[0].only(KEYWORDS))]
    views, steps = (
        [vector for keyword in keywords if (vector := top.numbers(keyword, count=count))]
        for keywords in (CHANNEL_VECTORS, TIME_VECTORS)
    )
    modality, has_thickness = (
        top.text("Modality"),
        frames[0].numbers("SpacingBetweenSlices", "SliceThickness"),
    )
    is_flat = views or modality == "NM" or (modality in FLAT_MODALITIES and not has_thickness)
    if (is_flat or any(keyword in top for keyword in FILM_TAGS)) and not is_reconstruction(top):
        steps.append(tuple(range(count)))
    rate = top.number("CineRate", "RecommendedDisplayFrameRate")
    step_ms = top.number("FrameTime") or (1000 / rate if rate else 0)
    times = np.cumsum(top.numbers("FrameTimeVector", count=count) or [0, *[step_ms] * (count - 1)]) / 1000
    return [
        Repeat(
            tags.only(KEYWORDS),
            tuple(view[index] for view in views),
            tuple(step[index] for step in steps),
            float(times[index]) if times[-1] else None,
        )
        for index, tags in enumerate(frames)
    ]


def is_reconstruction(tags: Tags) -> bool:
    """Tell SPECT's slices from its projections."""
    return "SliceVector" in tags or (tags.text("Modality") == "NM" and "RECON" in tags.text("ImageType"))
