"""The inspection that the reports pass must be able to fail."""

from tests.report import browser

CHART = '<svg xmlns="http://www.w3.org/2000/svg" width="600" height="100"/>'
PAGE = """<!doctype html>
<img src="../chart.svg" width="100"> <img src="absent.png"> <video src="absent.mp4"></video> <a href="#nowhere">link</a>
<p style="width: 400px; font-size: 9px; color: #ccc">text</p>
<script>throw Error("thrown")</script>
"""


def test_every_kind_of_fault_is_found(tmp_path):
    (tmp_path / "chart.svg").write_text(CHART)
    page = tmp_path / "report" / "page.html"
    page.parent.mkdir()
    page.write_text(PAGE)
    kinds = "broken,console,dead link,error,faint,outside,overflow,shrunk,small,unplayable"
    assert sorted({fault.partition(":")[0] for fault in browser.faults(page)}) == kinds.split(",")
