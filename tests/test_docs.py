"""The manual's examples, run as written."""

import re
import sys
import types
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import conjugax as cx
from conjugax import experimental as ex
from conjugax.errors import ModelError
from conjugax.families import Gamma
from tests.models.oracles import forward

ROOT = Path(__file__).parents[1]


def run(page):
    module = sys.modules["page"] = types.ModuleType("page")
    for code in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL):
        exec(compile(code, page, "exec"), vars(module))
    return module


def test_the_guide_defines_a_model_that_every_method_fits(tmp_path):
    page = run("docs/own-models.md")
    for fitted in page.fits:
        assert adjusted_rand_score(page.truth, fitted.states(page.track)) > 0.95
        np.testing.assert_allclose(np.sort(fitted.params["rates"]), [1 / 3, 1], rtol=0.12)
        np.testing.assert_allclose(np.sort(fitted.params["headings"]), [-1, 1], atol=0.08)

    params = fitted.params
    evidence = stats.expon.logpdf(page.track[:, :1], scale=1 / params["rates"])
    evidence += stats.vonmises.logpdf(page.track[:, 1:], 4, params["headings"])
    score = fitted.log_likelihood(page.track)
    assert score.kind == "exact"
    assert score.total == pytest.approx(forward(params["initial"], params["transition"], evidence)[0])

    fitted.save(tmp_path / "track.cjx")
    assert cx.load(tmp_path / "track.cjx").log_likelihood(page.track) == score
    with pytest.raises(ModelError, match="does not define `sample`"):
        fitted.sample(5)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (lambda batch, t: t[1] ** 2 * batch.values[..., 0], "affine in the statistics of 'rate'"),
        (lambda batch, t: t[1] * batch.values, "one term for each frame"),
    ],
)
def test_a_wrong_factor_is_named(term, message):
    class Wrong(ex.AbstractModel):
        def energy(self, schema):
            return ex.Energy(
                {"rate": ex.Global(Gamma((jnp.ones(()), -jnp.ones(()))))}, [ex.Factor(term, ["rate"])]
            )

    with pytest.raises(ModelError, match=message):
        cx.fit(Wrong(), np.arange(8.0))
