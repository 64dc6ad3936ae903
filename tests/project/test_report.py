import html
import itertools
import json
import os
import random
import re
import shutil

import pytest

from sos_exec.views.report import timeline
from sos_exec.views.report.timeline import Span, lay_out, utilisation

# Runs after the page's own script: uses the page as a person would, and writes down what it showed.
PROBE = """<script>
const point = (type, bar, shift = 0) => {
  const box = slotsCanvas.getBoundingClientRect();
  const clientX = box.left + xOf((bar.start + bar.end) / 2) + shift;
  slotsCanvas.dispatchEvent(new MouseEvent(type, {clientX, clientY: box.top + (bar.slot + .5) * rowHeight}));
};
const failure = bars.find(bar => bar.state == "failed");
point("mousemove", failure);
const pixel = slotsCanvas.getContext("2d").getImageData(
  xOf((failure.start + failure.end) / 2), (failure.slot + .5) * rowHeight, 1, 1).data;
const seen = {tip: tip.textContent, pixel: [...pixel], text: document.body.innerText, title: document.title,
  images: document.images.length, fetched: performance.getEntriesByType("resource").length,
  critical: [...document.querySelectorAll("g.critical .name")].map(name => name.textContent)};
point("mousedown", failure, -20);
point("mouseup", failure, 20);
seen.zoom = data.length / (to - from);
document.body.innerHTML = "<output></output>";
document.body.firstChild.textContent = JSON.stringify(seen);
</script>"""


@pytest.fixture
def browse(shell, tmp_path):
    chromium = shutil.which("chromium") or pytest.skip("chromium is not installed")

    def browse(page):
        probed = tmp_path / "probed.html"
        probed.write_text(page.replace("</body>", PROBE + "</body>"))
        options = [
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--window-size=1200,900",
            "--dump-dom",
        ]
        options += [f"--user-data-dir={tmp_path}/profile", "--host-resolver-rules=MAP * ~NOTFOUND"]
        options += ["--no-sandbox"] if os.geteuid() == 0 else []
        dom = shell.run([chromium, *options, probed.as_uri()]).stdout
        return json.loads(html.unescape(re.search("<body><output>(.*)</output>", dom, re.S)[1]))

    return browse


def test_a_study_in_a_real_browser(sos, study, browse, tmp_path):
    text = (tmp_path / "study.yaml").read_text().replace("[ $(N) != 2 ]", "sleep 0.3; [ $(N) != 2 ]")
    (tmp_path / "study.yaml").write_text(text.replace("steps:\n", "steps:\n  aside: {cmd: 'true'}\n"))
    study.touch()
    sos("run", "study.yaml", "-j", "1", "-o", "out", status=1)
    sos("report", "out", "-o", "report.html")
    seen = browse((tmp_path / "report.html").read_text())
    assert seen["tip"].startswith("sim_N.2\nfailed on ")
    assert seen["pixel"] == [0xE0, 0x35, 0x35, 0xFF]
    assert seen["critical"] == ["build", "quick", "sim"]
    assert seen["zoom"] > 10
    assert seen["fetched"] == 0
    assert re.search(r"sim\s+2 completed, 1 failed\s.*%\s+1GB\s+6[\d.]+MB", seen["text"], re.S)
    assert "err 2" in seen["text"]


def test_users_text_stays_text(sos, browse, tmp_path):
    markup = "</script></pre><img src=x><script>document.title=1</script>{{ 7*7 }}"
    (tmp_path / "<img src=x>").write_text(f"sleep 0.1; echo '{markup}'; printf '\\377'; false\n")
    sos("run", "<img src=x>", "-o", "out", status=1, text=False)
    seen = browse(sos("report", "out", "-o", "-").stdout)
    assert (seen["images"], seen["title"][:12]) == (0, "<img src=x>:")
    assert markup in seen["tip"]
    assert f"{markup}\n\ufffd" in seen["text"]


def page_data(page):
    return json.loads(re.search('id="data">(.*?)</script>', page)[1])


def test_a_resume_follows_on_and_wide_tasks_take_their_slots(sos, tmp_path):
    (tmp_path / "list").write_text("test -e fixed\n")
    sos("run", "list", "-j", "3", "--cores", "2", "-o", "out", status=1)
    (tmp_path / "fixed").touch()
    sos("resume", "out")
    data = page_data(sos("report", "out", "-o", "-").stdout)
    first, second = (timeline.Bar(*bar) for bar in data["bars"])
    assert [(bar.state, bar.slot, bar.slots) for bar in (first, second)] == [
        ("failed", 0, 2),
        ("completed", 0, 2),
    ]
    assert second.start == pytest.approx(first.end, abs=0.001)
    assert data["resumes"] == [pytest.approx(first.end, abs=0.001)]


def test_work_that_has_not_begun_has_a_report_too(sos, tmp_path):
    run_id = sos("submit", "--hold", "--", "true").stdout.strip()
    sos("report", run_id)
    assert "No task has run yet" in (tmp_path / f"report-{run_id}.html").read_text()
    assert "cannot write no/where" in sos("report", run_id, "-o", "no/where", status=2).stderr


def test_only_a_page_is_replaced(sos, tmp_path):
    (tmp_path / "list").write_text("true\n")
    sos("run", "list", "-o", "out")
    assert "Give -o another name" in sos("report", "out", "-o", "list", status=2).stderr
    assert (tmp_path / "list").read_text() == "true\n"
    for _ in range(2):
        sos("report", "out", "-o", "page.html")


def random_spans(rng, count):
    """What a host of 8 slots might have run."""
    free_at = [0.0] * 8
    for number in range(count):
        cores = rng.choice([1, 1, 1, 2, 5])
        start = free_at[cores - 1]
        end = start + rng.uniform(0.01, 1)
        free_at = sorted([end] * cores + free_at[cores:])
        yield Span(start, end, cores, 0, "completed", str(number))


@pytest.mark.parametrize("seed", range(5))
def test_bars_never_overlap_and_the_curve_has_their_area(seed):
    spans = {name: list(random_spans(random.Random(f"{seed}{name}"), 300)) for name in ("n1", "n10")}
    hosts, bars = lay_out(spans, {"n10": 8, "n1": 8, "n2": 2})
    assert hosts == [("n1", 0, 8), ("n2", 8, 2), ("n10", 10, 8)]
    for slot in range(18):
        times = sorted((bar.start, bar.end) for bar in bars if bar.slot <= slot < bar.slot + bar.slots)
        assert all(end <= start + 0.001 for (_, end), (start, _) in itertools.pairwise(times))
    work = sum((span.end - span.start) * span.cores for host in spans.values() for span in host)
    assert sum((bar.end - bar.start) * bar.slots for bar in bars) == pytest.approx(work)
    length = max(bar.end for bar in bars)
    curve = utilisation(spans, length)
    assert sum(curve) / len(curve) * length == pytest.approx(work)


def test_a_huge_run_shares_bars_but_keeps_every_failure(monkeypatch):
    monkeypatch.setattr(timeline, "MOST_BARS", 300)
    states = ["failed" if number % 1000 == 7 else "completed" for number in range(10_000)]
    spans = [Span(number, number + 1, 1, 0, state, str(number)) for number, state in enumerate(states)]
    _, bars = lay_out({"a": spans}, {"a": 1})
    assert len(bars) <= 300
    assert sum(bar.tasks for bar in bars) == 10_000
    assert [bar.tasks for bar in bars if bar.state == "failed"] == [1] * 10
