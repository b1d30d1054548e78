"""The page in Chromium, served by the worker's own HTTP server and opened as a file."""

import re
from contextlib import closing
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

import numpy as np
import pytest
from playwright.sync_api import expect

from monitor.report.document import Counts, RejectedExample
from monitor.report.notices import Notice
from monitor.settings import DAY_MS, Settings
from monitor.sums.series import Series
from monitor.web.page import render_file
from monitor.web.server import serve
from tests.reports import report_of, stream_report
from tests.services.chromium import launch_chromium
from tests.web.pasts import NEW_YEAR, calm, century, drifted, reported

ODD = "<script>document.title='ran'</script>\"'><img src=x>&amp;{{7*7}}#?/" + "w" * 200
PHONE = {"width": 320, "height": 640}

# The lowest WCAG contrast between any visible text and the first opaque background behind it.
LOWEST_CONTRAST = """() => {
  const light = colour => {
    const [r, g, b] = colour.match(/[\\d.]+/g).map(v => v / 255)
      .map(v => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = e => {
    const colour = getComputedStyle(e).backgroundColor;
    return colour.startsWith('rgba') ? behind(e.parentElement) : colour;
  };
  return Math.min(...[...document.body.querySelectorAll('*')]
    .filter(e => e.checkVisibility() && [...e.childNodes].some(n => n.nodeType == 3 && n.data.trim()))
    .map(e => light(getComputedStyle(e)[e instanceof SVGElement ? 'fill' : 'color']) / light(behind(e)))
    .map(ratio => Math.max(ratio, 1 / ratio)));
}"""


class ShownWorker:
    def __init__(self, pasts, **fields):
        self.published = report_of({name: stream for name, (stream, _) in pasts.items()}, **fields)
        self.histories = lambda names: [pasts[name][1] for name in names]

    def report(self):
        return self.published

    def has_report(self):
        return True


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A tab that fails the test if anything is logged to its console, or fetched other than the page itself."""
    with closing(browser.new_page(viewport={"width": 1280, "height": 800})) as page:
        mishaps = []
        page.on("console", lambda message: mishaps.append(message.text))
        page.on("pageerror", mishaps.append)
        page.on("request", lambda request: request.is_navigation_request() or mishaps.append(request.url))
        yield page
    assert mishaps == []


@pytest.fixture
def served(page):
    servers = []

    def show(pasts, query="", **fields):
        servers.append(serve(ShownWorker(pasts, **fields), Settings(listen="127.0.0.1:0")))
        assert page.goto(f"{servers[-1].url}/?{query}").ok

    yield show
    for server in servers:
        server.close()


@pytest.fixture
def saved(page, tmp_path):
    def show(pasts, **fields):
        worker, file = ShownWorker(pasts, **fields), tmp_path / "audit.html"
        file.write_text(render_file(worker.report(), worker.histories, note=ODD), encoding="utf-8")
        page.goto(file.as_uri())

    return show


@pytest.fixture(params=["served", "saved"])
def show(request):
    return request.getfixturevalue(request.param)


def score(page, name):
    return page.locator(".scores:visible tr", has=page.get_by_text(name, exact=True)).locator("td").first.inner_text()


def slope(page):
    return float(score(page, "Slope").split()[0])


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def test_the_first_screen_says_what_moved_since_when_why_and_what_to_do(page, show):
    show({"agent": drifted()})
    for text in ("Overconfident by 12.0 points", "About 2024-05-01", "Model change", "Roll back v2.", "compensating"):
        box = page.locator(".answer").get_by_text(text).bounding_box()
        assert box["y"] + box["height"] < 800
    for chart in ("Reliability diagram", "Brier score over", "Slope over", "Intercept over", "z by decile", "curve"):
        assert page.get_by_role("img", name=chart).count() == 1
    assert page.locator("svg.plot:not([aria-label])").count() == 0


def test_the_charts_put_the_drift_where_it_happened(page, served):
    served({"agent": drifted()})
    chart = page.get_by_role("img", name="Slope over time")
    box, level = chart.bounding_box(), chart.locator(".ideal").bounding_box()["y"]
    onset = page.locator(".incident").bounding_box()["x"]
    assert (onset - box["x"]) / box["width"] == pytest.approx(121 / 215, abs=0.01)
    points = [map(float, point.split()) for point in chart.locator(".line").first.get_attribute("d")[1:].split("L")]
    drops = {x: box["y"] + box["height"] * y / 100 - level for x, y in points}
    assert max(abs(drop) for x, drop in drops.items() if x < 54) < min(drop for x, drop in drops.items() if x > 59)
    assert max(drops) < 100 * 210 / 215  # the unripe days, which hold only positives, are not drawn
    assert page.locator(".lanes .changed").count() == page.locator(".lanes .promotion").count() == 1


@pytest.mark.parametrize(("scheme", "background"), [("light", "rgb(244, 245, 247)"), ("dark", "rgb(15, 19, 24)")])
def test_both_themes_are_legible_on_a_phone(page, show, scheme, background):
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size(PHONE)
    new = stream_report(state="warming_up"), Series(DAY_MS)
    show({"agent": drifted(), "calm": calm(np.arange(99)), "new": new})
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == background
    assert page.evaluate(LOWEST_CONTRAST) >= 4.5
    assert not overflows(page)


def test_users_text_stays_text(page, show):
    page.set_viewport_size(PHONE)
    show(
        {ODD: drifted(ODD), "=1+1": calm(np.arange(9))},
        counts=Counts(rejected={ODD: 1}),
        rejected_examples=[RejectedExample(ODD, ODD, ODD)],
        warnings=[Notice("thinning", ODD)],
    )
    assert page.locator("script, img").count() == 0
    assert page.locator(".stream h2").all_inner_texts() == [ODD, "=1+1"]
    assert not overflows(page)
    page.get_by_role("link", name=ODD).click()
    expect(page.locator(".stream h2").first).to_have_text(ODD)


def test_any_period_can_be_chosen_on_the_served_page(page, served):
    served({ODD: drifted()})
    assert slope(page) == pytest.approx(0.4, abs=0.15)
    page.get_by_label("From", exact=True).fill("2024-02-01")
    page.get_by_label("Before", exact=True).fill("2024-03-01")
    with page.expect_navigation():
        page.get_by_role("button", name="Show").click()
    assert (score(page, "Pairs"), slope(page)) == ("5,800", pytest.approx(1, abs=0.15))
    with page.expect_navigation():
        page.get_by_role("link", name="Incident 1").click()
    assert score(page, "Pairs") == "17,800"


def test_the_file_offers_each_month(page, saved):
    saved({"agent": drifted()})
    page.get_by_label("Period").first.select_option(label="February 2024")
    assert (score(page, "Pairs"), slope(page)) == ("5,800", pytest.approx(1, abs=0.15))
    assert page.get_by_role("img", name="Reliability diagram").count() == 1
    assert page.locator(".chosen:visible").count() == 1


def test_a_century_with_silent_seasons_is_drawn_in_few_columns(page, saved):
    saved({"games": century()})
    assert 200 < page.locator(".cell").count() <= 600
    page.get_by_label("Period").first.select_option(label="1935")
    assert score(page, "Pairs") == "240"


def test_a_thousand_streams_are_all_listed_and_the_worst_are_drawn(page, show):
    quiet = calm(np.arange(NEW_YEAR, NEW_YEAR + 20))
    show({f"quiet-{i}": quiet for i in range(999)} | {"the-worst": drifted()})
    listed = page.get_by_role("group", name="Streams").locator("tbody th")
    assert (listed.count(), listed.first.inner_text()) == (1000, "the-worst")
    assert page.locator(".stream h2").first.inner_text() == "the-worst"
    assert page.locator(".stream").count() <= 20


@pytest.mark.parametrize(
    ("query", "said"),
    [({"stream": ODD}, f"no stream named {ODD}"), ({"end": "1999-01-01"}, "This period holds no judged pairs")],
)
def test_a_choice_that_finds_nothing_says_so(page, served, query, said):
    served({"agent": calm(np.arange(NEW_YEAR, NEW_YEAR + 20))}, urlencode(query))
    assert said in page.inner_text("main")


@pytest.mark.parametrize(("minutes", "is_flagged"), [(0, False), (10, True)])
def test_an_old_report_is_not_passed_off_as_current(page, served, minutes, is_flagged):
    served({"agent": calm(np.arange(3))}, generated_at=datetime.now(UTC) - timedelta(minutes=minutes))
    assert ("Out of date" in page.inner_text("main")) == is_flagged


def test_following_shows_news_without_a_click(page, served):
    stream, history = calm(np.arange(3))
    served({"agent": (stream, history)})
    with page.expect_navigation():
        page.get_by_role("link", name="Follow live").click()
    stream.verdict = "Something has happened."
    expect(page.locator(".verdict")).to_have_text(stream.verdict, timeout=30_000)


def test_reports_with_little_in_them_say_what_is_missing(page, show):
    show({})
    assert "No forecasts yet" in page.inner_text("main")

    _, history = calm(np.arange(3))
    show({"new": (reported(history, None, state="warming_up", needs="500 more pairs"), history)})
    for said in ("Still needs: 500 more pairs", "Provisional", "Nothing to judge yet"):
        assert said in page.inner_text("main")

    show({"undated": calm(np.arange(1))}, warnings=[Notice("no_times", "The log has no times.")])
    assert score(page, "Pairs") == "100"
    assert "1970" not in page.inner_text("main")


def test_lost_input_is_announced_and_counted_only_once_there_is_some(page, served):
    served({"agent": drifted()})
    assert not re.search("input lost|from the inputs|unobserved", page.inner_text("main"), re.IGNORECASE)
    lost_at = datetime(2024, 7, 1, 9, 30, tzinfo=UTC)
    served({"agent": drifted()}, counts=Counts(input_lost=1200, unobserved=34), input_lost_at=lost_at)
    expect(page.locator(".callout", has_text="Input lost")).to_contain_text("2024-07-01 09:30 UTC")
    expect(page.locator("#records")).to_contain_text(re.compile(r"Unobserved\s*34\s*Lost from the inputs\s*1,200"))
