import json

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import conjugax as cx
from conjugax import experimental as ex
from conjugax.errors import FileError
from conjugax.families import Gamma
from conjugax.fitting import Section

PARAMS = {"initial": [0.5, 0.5], "transition": np.eye(2), "rates": [[1.0], [5.0]]}
MODEL = cx.HMM(2, transition=cx.transitions.Sticky(7.5), emission="poisson")


@pytest.fixture
def path(tmp_path):
    section = Section(3, {"fps": 30}, {"axes": np.eye(3)[:, :2]})
    cx.Fitted.from_params(MODEL, PARAMS).with_section("preparation", section).save(tmp_path / "model.cjx")
    return tmp_path / "model.cjx"


def rewrite(path, arrays=None, **metadata):
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata() | metadata
    safetensors.numpy.save_file(safetensors.numpy.load(path.read_bytes()) | (arrays or {}), path, metadata)


def test_params_have_stable_names_and_sections_travel(path):
    np.testing.assert_array_equal(safetensors.numpy.load_file(path)["params/rates"], PARAMS["rates"])
    loaded = cx.load(path)
    assert loaded.model == MODEL
    np.testing.assert_equal(
        tuple(loaded.sections["preparation"]), (3, {"fps": 30}, {"axes": np.eye(3)[:, :2]})
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "no such model file"),
        (lambda path: path.write_bytes(b""), "cut short"),
        (lambda path: path.write_bytes(path.read_bytes()[:-8]), "cut short"),
        (lambda path: rewrite(path, format="other"), "not a conjugax model"),
        (lambda path: rewrite(path, format_version="2"), "Upgrade conjugax"),
        (lambda path: rewrite(path, data="{"), "damaged"),
        (lambda path: rewrite(path, model=json.dumps({"name": "os.getcwd", "fields": {}})), "not registered"),
        (lambda path: rewrite(path, {"params/rates": np.ones((3, 1))}), "'rates' has shape"),
        (lambda path: rewrite(path, {"params/rates": np.full((2, 1), np.nan)}), "'rates' must be finite"),
        (lambda path: rewrite(path, {"params/rates": np.ones((2, 1))}), "checksum is wrong"),
        (lambda path: rewrite(path, {"data/scale": np.zeros(1)}), "scaling"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(path, damage, message):
    damage(path)
    with pytest.raises(FileError, match=f"model.cjx.*{message}"):
        cx.load(path)


def test_a_changed_byte_is_refused_unless_it_changes_nothing(path):
    rng, whole, refused = np.random.default_rng(0), path.read_bytes(), 0

    def content(fitted):
        settings = [section[1:] for section in fitted.sections.values()]
        return fitted.model, dict(fitted.params), fitted.schema.scaling, fitted.converged, settings

    original = content(cx.load(path))
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[rng.integers(len(whole))] = rng.integers(32, 127)
        path.write_bytes(damaged)
        try:
            np.testing.assert_equal(content(cx.load(path)), original)
        except FileError:
            refused += 1
    assert refused > 250


def test_saving_into_a_missing_folder_is_an_error(path):
    with pytest.raises(FileError, match="nowhere"):
        cx.load(path).save(path / "nowhere" / "model.cjx")


def test_an_unregistered_model_loads_with_like(tmp_path):
    class Waits(ex.AbstractEnergyModel):
        def energy(self, schema):
            term = ex.Factor(lambda batch, t: t[0] - t[1] * batch.values[..., 0], ["rate"])
            return ex.Energy({"rate": ex.Global(Gamma.from_standard(2.0, 1.0))}, [term])

    cx.fit(Waits(), np.arange(8.0)).save(tmp_path / "waits.cjx")
    with pytest.raises(FileError, match="like="):
        cx.load(tmp_path / "waits.cjx")
    assert cx.load(tmp_path / "waits.cjx", like=Waits()).params["rate"] == pytest.approx((2 + 8) / (1 + 28))
