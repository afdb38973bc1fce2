"""The guide to subjects, run as written."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.manual import pages


@pytest.mark.slow
def test_the_guide_in_python_and_by_command():
    page = pages.python("docs/guide/subjects.md")
    order = np.argsort(page.fitted.params["means"].ravel())
    drawn = np.std(list(page.means.values()), axis=0)
    assert_allclose(page.fitted.spread()["means"].ravel()[order], drawn, rtol=0.15)
    stranger = page.with_stranger.subjects["mouse 8"].params["means"]
    assert_allclose(np.sort(stranger.ravel()), [-2, 4], atol=0.4)
    weights = page.table.query("param == 'input_weights'").sort_values("value")
    assert np.all(np.abs(weights["value"] - [0.5, 4]) < 3 * weights["standard_error"])

    Path("sessions").mkdir()
    for number, session in enumerate(page.sessions):
        pd.DataFrame({"speed": session}).to_csv(f"sessions/day{number:02}.csv", index=False)
    recordings = [f"day{number:02}" for number in range(len(page.names))]
    pd.DataFrame({"recording": recordings, "subject": page.names}).to_csv("animals.csv", index=False)
    pages.shell("docs/guide/subjects.md")
    assert pd.read_csv("states.csv")["state"].tolist() == np.concatenate(page.states).tolist()
    means = pd.read_csv("params.csv").query("param == 'means' and subject == 'mouse 3'")
    assert_allclose(means["value"], page.fitted.subjects["mouse 3"].params["means"].ravel(), rtol=1e-6)
    assert_allclose(means["standard_error"], 100**-0.5, rtol=0.35)  # a state has about 100 of its frames
