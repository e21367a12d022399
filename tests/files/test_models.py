import dataclasses
from pathlib import Path
from pkgutil import resolve_name
from typing import get_args, get_type_hints

import numpy as np
import pytest

import medmrf
from medmrf import InputError
from medmrf.files.stored import models
from medmrf.files.stored.archives import read_archive, write_archive
from medmrf.files.stored.migration import from_format_1
from tests.segmentation.scenes import dice, organ_with_lesions, outlined

# Small models learnt from phantoms, one of each kind in each format. They must never be rewritten.
STORED = Path(__file__).parent / "stored"
NETWORK = STORED / "network-format-1.medmrf"


@pytest.mark.parametrize("kind", ["daisy", "network", "volume"])
def test_stored_models_still_open_and_outline(kind, tmp_path):
    model = medmrf.load_model(STORED / f"{kind}-format-1.medmrf")
    case = medmrf.heart_phantom(9) if model.ndim == 3 else medmrf.chest_phantom(9, 64)
    outline = model.segment(case.image)
    assert medmrf.evaluate([outline], [case]).mean("dice") > 0.88

    medmrf.save_model(model, tmp_path / "again.medmrf")
    again = medmrf.load_model(tmp_path / "again.medmrf").segment(case.image)
    for name, points in outline.landmarks.items():
        np.testing.assert_array_equal(again.landmarks[name], points)


@pytest.mark.parametrize("kind", ["daisy", "network", "volume"])
def test_the_migration_states_every_setting_that_a_model_stores(kind, tmp_path):
    """Otherwise a model of format 1 would take that setting from today's defaults."""
    description, arrays = read_archive(STORED / f"{kind}-format-1.medmrf")
    medmrf.save_model(medmrf.load_model(STORED / f"{kind}-format-1.medmrf"), tmp_path / "new.medmrf")
    stored = read_archive(tmp_path / "new.medmrf")[0]
    assert stored["format_version"] == 2
    assert set(keys_of(stored["content"])) == set(keys_of(from_format_1(description["content"], arrays)))


def keys_of(value, path=""):
    yield path
    if isinstance(value, dict | list):
        for key, entry in value.items() if isinstance(value, dict) else enumerate(value):
            yield from keys_of(entry, f"{path}/{key}")


def schema_keys(kind, path, seen):
    """Yield the path of every key that a model can hold. A record is not followed into itself."""
    yield path
    if kind in models._slots():
        for one in map(resolve_name, models._slots()[kind]):
            yield from schema_keys(one, f"{path}[{one.stored_as}]", seen)
    elif not dataclasses.is_dataclass(kind):
        for inner in get_args(kind):
            yield from schema_keys(inner, path, seen)
    elif kind not in seen:
        for field in dataclasses.fields(kind):
            yield from schema_keys(get_type_hints(kind)[field.name], f"{path}/{field.name}", {*seen, kind})


def test_no_key_of_format_2_is_renamed_or_dropped():
    """That would need a migration. New keys join the list at each release."""
    listed = (STORED / "format-2-keys.txt").read_text().splitlines()
    assert set(listed) - set(schema_keys(medmrf.Model, "", set())) == set()


def test_a_stored_model_of_format_2_still_outlines():
    case = organ_with_lesions(10, 2)
    outline = outlined(medmrf.load_model(STORED / "given-format-2.medmrf"), case)
    assert outline.kinds == {"organ": "shape", "gland": "shape", "lesion": "free"}
    assert min(dice(outline.masks[name], mask) for name, mask in case.masks.items()) > 0.95


def test_a_model_answers_by_its_stored_settings(tmp_path):
    medmrf.save_model(medmrf.load_model(NETWORK), tmp_path / "model.medmrf")
    description, arrays = read_archive(tmp_path / "model.medmrf")
    assert "ContourPrior" not in repr(description)
    del description["content"]["priors"][0]["contour_pass"]["rounds"][1:]
    write_archive(tmp_path / "model.medmrf", description, arrays)
    outline = medmrf.load_model(tmp_path / "model.medmrf").segment(medmrf.chest_phantom(9, 64).image)
    assert outline.stages[-1].name == "contours 1"


def test_a_model_names_no_case(tmp_path):
    phantoms = [medmrf.chest_phantom(seed, 48) for seed in range(3)]
    cases = [
        medmrf.Case(p.image, p.landmarks, id=f"SECRET{n}", patient=f"SECRET{n}")
        for n, p in enumerate(phantoms)
    ]
    medmrf.save_model(medmrf.train(cases, medmrf.TrainingOptions(steps=2)), tmp_path / "model.medmrf")
    description, arrays = read_archive(tmp_path / "model.medmrf")
    assert "SECRET" not in repr(description)
    assert all(array.dtype.kind in "fi" for array in arrays.values())


def weights_of(description):
    return description["content"]["fields"]["appearance"]["fields"]["weights"]["entries"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda description, arrays: description.update(format_version=3), "newer medmrf"),
        (lambda description, arrays: description.update(format="other"), "not a medmrf model"),
        (lambda description, arrays: description["content"].update({"class": "Popen"}), "bad.medmrf"),
        (lambda description, arrays: arrays.pop("3"), "bad.medmrf"),
        (lambda description, arrays: arrays["3"].fill(np.nan), "not finite"),
        (lambda description, arrays: weights_of(description).update(down0={"array": "0"}), "do not fit"),
    ],
)
def test_a_spoilt_model_is_refused_in_one_line(spoil, message, tmp_path):
    description, arrays = read_archive(NETWORK)
    spoil(description, arrays)
    write_archive(tmp_path / "bad.medmrf", description, arrays)
    with pytest.raises(InputError, match=message) as refusal:
        medmrf.load_model(tmp_path / "bad.medmrf")
    assert "bad.medmrf" in str(refusal.value)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("kind", ["daisy", "network"])
def test_a_model_whose_halves_disagree_is_refused(kind, tmp_path):
    description, arrays = read_archive(STORED / f"{kind}-format-1.medmrf")
    description["content"]["fields"]["parts"]["fields"]["curves"][-1]["fields"]["size"] = 3
    write_archive(tmp_path / "bad.medmrf", description, arrays)
    with pytest.raises(InputError, match=r"bad\.medmrf: .* do not fit"):
        medmrf.load_model(tmp_path / "bad.medmrf")


def test_a_truncated_model_is_refused(tmp_path):
    (tmp_path / "half.medmrf").write_bytes(NETWORK.read_bytes()[:5000])
    with pytest.raises(InputError, match=r"half\.medmrf"):
        medmrf.load_model(tmp_path / "half.medmrf")
