import shutil
from html.parser import HTMLParser

import pytest

from tests.report import made_up
from tests.support.made_traces import OPERATORS, compared, steps
from tests.support.real import need
from tokendyno.data.profiles import SourceProfile
from tokendyno.data.store.history import append_night
from tokendyno.data.verdicts import CaseResult, Finding, Outcome
from tokendyno.report.case_view import log_excerpt, view_of
from tokendyno.report.page import write_page

MARKUP = """</script></pre><img src=x onerror="window.ran=1"><a href="x">'&amp;"""
PASSED, REGRESSED, CRASHED = "a/gpu/sweep", "b/gpu/chat", "c/gpu/burst"


@pytest.fixture(scope="module")
def page_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    comparison = compared(folder, steps(OPERATORS), steps(OPERATORS | {MARKUP: 900}))
    profiles = [SourceProfile(source="torch", traces=(MARKUP, MARKUP), comparison=comparison)]
    results = [
        made_up.result(folder, PASSED, sweep=(4, 8, 16)),
        made_up.result(folder, REGRESSED, Outcome.REGRESSED, model=MARKUP).replace(profiles=profiles),
        made_up.result(folder, CRASHED, Outcome.CRASHED, log=MARKUP),
    ]
    for night in made_up.earlier_nights(results, 20, label=MARKUP):
        append_night(folder / "history", night)
    bare = [CaseResult(id=f"{MARKUP}/{outcome}", outcome=outcome, reason=MARKUP) for outcome in Outcome]
    more = [
        CaseResult(id=f"{name}/{n}", outcome=outcome)
        for n in range(10)
        for name, outcome in (("new", Outcome.NO_BASELINE), ("fine", Outcome.PASS))
    ]
    made_up.run(folder, results + bare + more)
    write_page(folder / "report.html", [folder], folder / "history")
    return folder / "report.html"


class Parsed(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.text += text


def test_markup_stays_text_and_nothing_is_fetched(page_file):
    page = Parsed(page_file)
    assert MARKUP in page.text
    assert [tag for tag, _ in page.tags if tag in ("img", "script")] == ["script"] * 3
    links = [attributes[key] for _, attributes in page.tags for key in ("href", "src") if key in attributes]
    assert all(link.startswith(("#", "data:")) for link in links)


def test_every_case_is_there_once_and_the_worst_come_first(page_file):
    ids = [
        attributes["id"]
        for _, attributes in Parsed(page_file).tags
        if "case" in attributes.get("class", "").split()
    ]
    assert len(ids) == len(set(ids)) == 3 + len(Outcome) + 20
    order = [CRASHED, REGRESSED, "new/9", PASSED]
    assert sorted(order, key=ids.index) == order


def test_a_metric_has_one_value_and_a_start_that_was_set_aside_is_marked(tmp_path):
    result = made_up.result(tmp_path, REGRESSED, Outcome.REGRESSED)
    lag = Finding(kind="client_limited", message="the client lagged", disturbs=True)
    samples = [*result.samples[:-1], result.samples[-1].replace(findings=[lag])]
    result = result.replace(samples=samples, metrics=result.metrics | {"ttft_ms.p50": 98765})
    made_up.run(tmp_path, [result])
    write_page(tmp_path / "report.html", [tmp_path], None)
    text = Parsed(tmp_path / "report.html").text
    assert "98,765" not in text
    assert f"{samples[-1].start}: the client lagged" in text
    starts = next(one for one in view_of(result, tmp_path, [], log_excerpt).figures if one.title == "Starts")
    assert [chart.traces[-1].x for chart in starts.charts] == [["set aside"]] * 3


def test_a_damaged_record_or_a_path_leading_outside_costs_only_its_own_part(tmp_path):
    result = made_up.result(tmp_path, CRASHED, Outcome.CRASHED).model_copy(update={"log": "../outside.log"})
    made_up.run(tmp_path, [result])
    next(tmp_path.rglob("*.npz")).write_bytes(b"damaged")
    write_page(tmp_path / "report.html", [tmp_path], None)
    text = Parsed(tmp_path / "report.html").text
    assert all(part in text for part in (made_up.CRASH_LINE, "timings are damaged", "leads outside"))


@pytest.mark.parametrize(
    ("in_turns", "drawn"), [(False, ["reference", "this build"]), (True, ["this build"])]
)
def test_a_reference_timed_in_turns_is_not_drawn_against_a_lone_start(tmp_path, in_turns, drawn):
    result = made_up.result(tmp_path, REGRESSED, Outcome.REGRESSED)
    screen, *later = result.samples
    samples = [screen, *(sample.replace(side_by_side=in_turns) for sample in later)]
    view = view_of(result.replace(samples=samples), tmp_path, [], log_excerpt)
    (latencies,) = (figure for figure in view.figures if figure.title == "Latency distributions")
    assert [trace.name for trace in latencies.charts[0].traces] == drawn


def test_an_empty_unfinished_run_does_not_look_like_a_pass(tmp_path):
    made_up.run(tmp_path, [], finished=False)
    write_page(tmp_path / "report.html", [tmp_path], None)
    text = Parsed(tmp_path / "report.html").text
    assert "No case was run" in text
    assert "did not finish" in text


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    need(chromium, "no Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def visit(browser, page_file):
    """Opens the page offline. Any console error, exception or request fails the test."""
    troubles, pages = [], []

    def opened(fragment="", **options):
        page = browser.new_page(offline=True, **options)
        page.set_default_timeout(90_000)
        page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
        page.on("pageerror", troubles.append)
        page.on(
            "request",
            lambda request: request.url.startswith(("file:", "blob:")) or troubles.append(request.url),
        )
        page.goto(f"{page_file.as_uri()}#{fragment}")
        pages.append(page)
        return page

    yield opened
    for page in pages:
        page.close()
    assert troubles == []


def drawn(page, case_id):
    page.wait_for_selector(f'[id="{case_id}"][data-drawn], [id="{case_id}"] [data-drawn]')
    case = page.locator(f'[id="{case_id}"]')
    assert case.locator(".chart:has(.trace)").count() == case.locator(".chart").count() > 0
    return case


@pytest.mark.real
def test_charts_are_drawn_when_a_case_is_opened_from_the_matrix(visit):
    page = visit()
    assert page.evaluate("typeof Plotly") == "undefined"
    expected = {
        PASSED: ["Trend over 21 runs", "Throughput against latency", "Steps in the history"],
        REGRESSED: [
            "Starts",
            "Decode, by torch",
            f"* {MARKUP}",
            "reference, now",
            "Latency distributions",
            "TRITON_ATTN",
            f"{MARKUP} runs eagerly",
        ],
        CRASHED: ["Timeline", "KV cache", "failed", made_up.CRASH_LINE, f"tokendyno run --case {CRASHED}"],
    }
    for case_id, texts in expected.items():
        page.click(f'#matrix a[href="#{case_id}"]')
        shown = drawn(page, case_id).text_content()
        assert [text for text in texts if text not in shown] == []
    assert page.locator(f'[id="{CRASHED}"] .annotation-text:text-is("crash")').count() == 4
    # Plotly would turn a build's name into a link.
    page.evaluate(
        "id => Plotly.Fx.hover(document.getElementById(id).querySelector('.chart'), "
        "[{curveNumber: 0, pointNumber: 3}])",
        PASSED,
    )
    assert MARKUP in page.locator(".hovertext").first.text_content()
    assert page.evaluate("window.ran") is None


@pytest.mark.real
def test_a_chart_says_that_it_is_loading_or_that_it_cannot_be_drawn(visit):
    page = visit()
    shown = (
        f"getComputedStyle(document.getElementById('{PASSED}').querySelector('.chart'), '::before').content"
    )
    page.evaluate("() => { unpacked = new Promise((_, reject) => (window.fail = reject)) }")
    page.click(f'#matrix a[href="#{PASSED}"]')
    page.wait_for_selector('.chart[data-state^="Loading"]')
    assert "Loading the chart" in page.evaluate(shown)
    page.evaluate("fail()")
    page.wait_for_selector('.chart[data-state*="could not"]')
    assert "could not draw" in page.evaluate(shown)


@pytest.mark.real
def test_on_a_dark_phone_a_link_opens_its_case_and_nothing_overflows(visit):
    page = visit(CRASHED, viewport={"width": 360, "height": 740}, color_scheme="dark")
    drawn(page, CRASHED)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(19, 21, 23)"
    page.evaluate("location.hash = 'new/9'")
    page.wait_for_selector('[id="new/9"][open]')
    page.fill("#cases input", "FINE 3")
    assert page.locator("#cases .case:visible").count() == 1
