"""Names are imported on first use, so only a fresh process shows that none relies on another's import."""

import subprocess
import sys


def test_emissions_and_transitions_need_no_model_to_be_used_first():
    code = "import conjugax as cx; cx.emissions.Gaussian(); cx.transitions.Sticky()"
    subprocess.run([sys.executable, "-c", code], check=True)
