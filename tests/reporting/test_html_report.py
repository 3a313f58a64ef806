import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from metrics.tables import build_result, simulate_columns

import halfstar as hs

INJECTION_NAMES = ['<script>document.title="ran"</script>', '"><img src=x>', "{{ 7 * 7 }}"]
TWELVE_MODEL_NAMES = [*INJECTION_NAMES, "blend:members=bayes+sgd(features=64)+als(features=128,epochs=20)", *"abcdefgh"]

BROWSER_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --dump-dom"
)

# Measures the report in iframes, because the minimum window width exceeds that of a phone.
HARNESS_TEMPLATE = """<!doctype html><body>{frames}<pre></pre><script>
onload = () => document.querySelector("pre").textContent = JSON.stringify(
  [...document.querySelectorAll("iframe")].map(({{contentDocument: page}}) => ({{
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    imagesLoaded: [...page.images].map(image => image.naturalWidth > 0),
    minChartWidth: Math.min(...[...page.querySelectorAll(".chart svg")].map(svg => svg.clientWidth)),
    scripts: page.scripts.length,
    text: page.body.innerText,
  }})));
</script>"""


@pytest.fixture(scope="module", params=[["funk"], TWELVE_MODEL_NAMES], ids=["1 model", "12 models"])
def rendered_report(request, tmp_path_factory):
    columns = simulate_columns(request.param)
    columns["users"] = [f"<b>{user}" for user in columns["users"]]
    result = build_result(**columns, run={"name": "<i>ratings.csv", "seed": 4711})
    path = tmp_path_factory.mktemp("page") / "report.html"
    result.report(path, command="halfstar score '<u>.csv'")
    return result, path.read_text()


def test_report_is_self_contained_and_escapes_user_text(rendered_report):
    result, page = rendered_report
    assert len(page) < 2_000_000
    assert not re.search(r"<(script|b|i|u)\b|<img src=x|https?:|url\(", page)
    assert all(target.startswith("data:") for target in re.findall(r'(?:src|href)="([^"]*)', page))
    text = html.unescape(page)
    expected_fragments = [
        "Typical error",
        "95% interval",
        result.verdict,
        "Coverage and missing predictions",
        "Error per user</summary>",
        "Slices",
        "Error curves",
    ]
    expected_fragments += ["top predictions", "halfstar score '<u>.csv'", "4711", "numpy", result.run.fingerprint]
    offsets = [
        text.index(fragment, text.index("<body>")) if fragment != "4711" else text.rindex(fragment)
        for fragment in expected_fragments
    ]
    assert offsets == sorted(offsets)
    assert page.count('<figure class="chart">') == page.count("<figcaption>") > 4


def test_report_opens_with_decision_and_share_of_users_better_off(tmp_path):
    columns = simulate_columns(["new", "live"])
    columns["predictions"]["new"][:150] = np.nan
    frame = build_result(**columns).predictions().assign(time=1_700_000_000 + 60 * np.arange(3000))
    result = hs.score(frame.assign(region=np.where(frame["user"] % 2, INJECTION_NAMES[0], "b")), slice="region")
    result.report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    new, live = result["new"], result["live"]
    overview = page[: page.index("<details")]
    header = " ".join(re.sub(r"<[^>]+>", " ", re.search(r'class="summary">(.*?)</header>', page, re.DOTALL)[1]).split())
    better_share = result.to_dict()["comparisons"][0]["users_better"]
    assert header.startswith(f"new beats live. {better_share:.1%} of users are better off with new than with live.")
    assert f"Typical error (MAE) of new {new['mae']:.2f} stars" in header
    assert f"RMSE against live {1 - new['rmse'] / live['rmse']:.1%} lower (significant)" in header
    assert "from 2023-11-14 to 2023-11-17" in header
    assert "the fallback made 5.0%" in header
    assert not re.search(r"\.\d{3}", header)
    assert (overview.count("<figure"), overview.count("<table")) == (3, 0)
    assert "<script" not in page and "&lt;script" in overview


def test_report_with_gate_describes_gated_model(tmp_path):
    result = hs.score(build_result(**simulate_columns(["live", "new"], abstention_rate=0)).predictions(), gate="new")
    result.report(tmp_path / "page.html")
    page = html.unescape((tmp_path / "page.html").read_text())
    better_share = result.to_dict()["comparisons"][0]["users_worse"]
    assert re.search(r'class="decision">(.*?)</p>', page)[1] == "new fails the gate."
    assert "<p>It is clearly worse than live (RMSE" in page
    assert f"{better_share:.1%} of users are better off with new than with live." in page


def test_report_fits_phone_and_desktop_viewports(rendered_report, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("chromium is not on the PATH")
    result, page = rendered_report
    frames = "".join(f'<iframe width="{width}" srcdoc="{html.escape(page)}"></iframe>' for width in (360, 1200))
    (tmp_path / "harness.html").write_text(HARNESS_TEMPLATE.format(frames=frames))
    flags = BROWSER_FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0)
    command = [browser, *flags, f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "harness.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    phone, desktop = json.loads(html.unescape(re.search(r"<pre>(.*?)</pre>", dom, re.DOTALL)[1]))
    for viewport in (phone, desktop):
        assert (viewport["overflow"], viewport["scripts"]) == (0, 0)
        assert viewport["imagesLoaded"] == [True] * len(result.models)
        assert viewport["minChartWidth"] > 120
        assert all(name in viewport["text"] for name in result)
