import re
import shutil
import statistics
from html.parser import HTMLParser

import pytest

from tests.report import made_up
from tests.support import factories as make
from tests.support.made_traces import OPERATORS, compared, steps
from tests.support.real import need
from tokendyno.analysis.course import MONTH, Period
from tokendyno.cli import COMMANDS
from tokendyno.data.profiles import SourceProfile
from tokendyno.data.verdicts import CaseResult, Finding, Outcome
from tokendyno.report.case_view import log_excerpt, view_of
from tokendyno.report.commands import SUBCOMMANDS, with_commands
from tokendyno.report.courses import case_course

MARKUP = """</script></pre><img src=x onerror="window.ran=1"><a href="x">'&amp;"""
PASSED, REGRESSED, CRASHED = "accepted/gpu/sweep", "b/gpu/chat", "c/gpu/burst"
LOST, GAINED, MOVED, SHAKY = (f"{name}/gpu/chat" for name in ("lost", "gained", "moved", "shaky"))
BISECT, ACCEPT = (
    f"tokendyno bisect --case {REGRESSED}",
    f"tokendyno run --case={REGRESSED} --accept --replace",
)
PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def page_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    comparison = compared(folder, steps(OPERATORS), steps(OPERATORS | {MARKUP: 900}))
    profiles = [SourceProfile(source="torch", traces=(MARKUP, MARKUP), comparison=comparison)]
    results = [
        made_up.result(folder, PASSED, sweep=(4, 8, 16)),
        made_up.result(folder, REGRESSED, Outcome.REGRESSED, model=MARKUP).replace(
            profiles=profiles,
            next_steps=[BISECT, f"if the change is intended: {ACCEPT}", "run `tokendyno doctor`, and wait"],
        ),
        *(made_up.result(folder, name) for name in (LOST, GAINED, MOVED, SHAKY)),
        made_up.result(folder, CRASHED, Outcome.CRASHED, log=MARKUP),
    ]
    history = made_up.write_history(folder / "history", results, 60, label=MARKUP)
    bare = [CaseResult(id=f"{MARKUP}/{outcome}", outcome=outcome, reason=MARKUP) for outcome in Outcome]
    more = [
        CaseResult(id=f"{name}/{n}", outcome=outcome)
        for n in range(10)
        for name, outcome in (("new", Outcome.NO_BASELINE), ("fine", Outcome.PASS))
    ]
    made_up.run(folder, [*results, *bare, *more, CaseResult(id="odd/100%", outcome=Outcome.PASS)])
    return made_up.write_page(folder, history)


def figure_of(result, folder, title):
    course = case_course(result, [], Period(make.NOON - MONTH, make.NOON))
    return next(one for one in view_of(course, folder, log_excerpt).figures if one.title == title)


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
    assert len(ids) == len(set(ids)) == 7 + len(Outcome) + 21
    order = [CRASHED, REGRESSED, "new/9", PASSED]
    assert sorted(order, key=ids.index) == order


def test_a_metric_has_one_value_and_a_start_that_was_set_aside_is_marked(tmp_path):
    result = made_up.result(tmp_path, REGRESSED, Outcome.REGRESSED)
    lag = Finding(kind="client_limited", message="the client lagged", disturbs=True)
    samples = [*result.samples[:-1], result.samples[-1].replace(findings=[lag])]
    result = result.replace(samples=samples, metrics=result.metrics | {"ttft_ms.p50": 98765})
    made_up.run(tmp_path, [result])
    made_up.write_page(tmp_path)
    text = Parsed(tmp_path / "report.html").text
    assert "98,765" not in text
    assert f"{samples[-1].start}: the client lagged" in text
    starts = figure_of(result, tmp_path, "Starts")
    assert [chart.traces[-1].x for chart in starts.charts] == [["set aside"]] * 3


def test_a_damaged_record_or_a_path_leading_outside_costs_only_its_own_part(tmp_path):
    result = made_up.result(tmp_path, CRASHED, Outcome.CRASHED).model_copy(update={"log": "../outside.log"})
    made_up.run(tmp_path, [result])
    next(tmp_path.rglob("*.npz")).write_bytes(b"damaged")
    made_up.write_page(tmp_path)
    text = Parsed(tmp_path / "report.html").text
    assert all(part in text for part in (made_up.CRASH_LINE, "timings are damaged", "leads outside"))


@pytest.mark.parametrize(
    ("in_turns", "drawn"), [(False, ["reference", "this build"]), (True, ["this build"])]
)
def test_a_reference_timed_in_turns_is_not_drawn_against_a_lone_start(tmp_path, in_turns, drawn):
    result = made_up.result(tmp_path, REGRESSED, Outcome.REGRESSED)
    screen, *later = result.samples
    samples = [screen, *(sample.replace(side_by_side=in_turns) for sample in later)]
    latencies = figure_of(result.replace(samples=samples), tmp_path, "Latency distributions")
    assert [trace.name for trace in latencies.charts[0].traces] == drawn


def test_pairs_are_joined_and_come_to_the_verdict(tmp_path):
    result = made_up.result(tmp_path, REGRESSED, Outcome.REGRESSED)
    verdict = result.verdicts[0].replace(baseline=1000, value=800, change=-0.2)
    in_turns = [("reference", 500), ("candidate", 400), ("reference", 450), ("candidate", 360)]
    pairs = [make.sample({made_up.RATE: rate}, arm=arm, side_by_side=True) for arm, rate in in_turns]
    result = result.replace(verdicts=[verdict], samples=[make.sample({made_up.RATE: 800}), *pairs])
    traces = figure_of(result, tmp_path, "Starts").charts[0].traces
    lines = [trace.y for trace in traces if trace.style == "pair"]
    assert [new / old for old, new in lines] == pytest.approx([0.8, 0.8], rel=1e-3)
    means = [statistics.geometric_mean(side) for side in zip(*lines, strict=True)]
    assert means == pytest.approx([1000, 800], rel=1e-3)


@pytest.mark.parametrize("outcome", [Outcome.PASS, Outcome.CRASHED])
def test_a_timeline_draws_as_many_requests_as_it_says(tmp_path, outcome):
    timeline = figure_of(made_up.result(tmp_path, CRASHED, outcome, requests=200), tmp_path, "Timeline")
    count = len({row for trace in timeline.charts[0].traces for row in trace.y if row})
    crashed = f"All {count} requests", f"Another {200 - count} were never sent"
    said = crashed if outcome is Outcome.CRASHED else [f"{count} of 200 requests"]
    assert [text for text in said if text not in timeline.caption] == []


@pytest.mark.parametrize(
    ("text", "commands"),
    [
        ("tokendyno doctor", ["tokendyno doctor"]),
        ("if so: tokendyno run --case='a: b'\nthen wait", ["tokendyno run --case='a: b'"]),
        ("or: pytest perf_tests --dyno-accept", ["pytest perf_tests --dyno-accept"]),
        ("fill in: tools/bisect.py --good REV", ["tools/bisect.py --good REV"]),
        ("try `docker login`; then `tokendyno clean`, or a `reference`", ["docker login", "tokendyno clean"]),
        ("pip install 'tokendyno[vllm]', or give it an `image`", ["pip install 'tokendyno[vllm]'"]),
        ("take --port out: tokendyno picks a free port", []),
    ],
)
def test_a_command_is_told_from_the_words_around_it(text, commands):
    parts = with_commands(text)
    assert [part for part, is_command in parts if is_command] == commands
    assert "".join(part for part, _ in parts).replace("`", "") == text.replace("`", "")
    assert set(SUBCOMMANDS) == set(COMMANDS)


@pytest.mark.parametrize(("nights", "said"), [(0, "no history yet"), (3, "history too short")])
def test_a_short_history_gives_no_answer_and_says_so(tmp_path, nights, said):
    results = made_up.run(tmp_path, [made_up.result(tmp_path, LOST)]).cases
    history = made_up.write_history(tmp_path / "history", results, nights)
    text = Parsed(made_up.write_page(tmp_path, history)).text
    assert ("Faster than a month ago? Not known" in text, said in text) == (True, True)


def test_an_empty_unfinished_run_does_not_look_like_a_pass(tmp_path):
    made_up.run(tmp_path, [], finished=False)
    made_up.write_page(tmp_path)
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
        PASSED: ["Trend over 61 runs", "Throughput against latency", "Steps in the history"],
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


@pytest.mark.real
@pytest.mark.parametrize(
    "device", [{"viewport": {"width": 1280, "height": 720}}, PHONE], ids=["desk", "phone"]
)
def test_the_first_screen_says_what_a_month_has_changed_and_why(visit, device):
    page = visit(**device)
    month = page.locator(".trend").first
    assert month.locator("h2").text_content() == "Faster than a month ago? In part"
    assert "1 worse, 1 better" in month.inner_text()
    expected = {LOST: (-31, "worse", made_up.CULPRIT), GAINED: (58, "better", "--enforce-eager")}
    for case_id, (percent, way, why) in expected.items():
        line = month.locator(f'a[href="#{case_id}"]')
        size, word = line.locator("> b").inner_text().split()
        assert (float(size.rstrip("%")), word) == (pytest.approx(percent, abs=4), way)
        assert why in line.inner_text()
        box = line.bounding_box()
        assert box["y"] + box["height"] <= device["viewport"]["height"]
    assert page.evaluate("[scrollY, document.documentElement.scrollWidth]") == [
        0,
        device["viewport"]["width"],
    ]


def open_cases(page):
    return page.eval_on_selector_all("[data-case][open]", "all => all.map(one => one.closest('.case').id)")


@pytest.mark.real
@pytest.mark.parametrize("case_id", [LOST, REGRESSED, "odd/100%", f"{MARKUP}/pass"])
def test_the_address_follows_the_case_that_is_opened(visit, case_id):
    page = visit(PASSED)
    summary = page.evaluate_handle("id => document.getElementById(id).querySelector('summary')", case_id)
    summary.as_element().click()
    assert open_cases(visit(page.url.partition("#")[2])) == [case_id]
    summary.as_element().click()
    page.wait_for_url(lambda url: "#" not in url)


@pytest.mark.real
def test_a_cell_opens_its_case_every_time_and_any_address_is_harmless(visit):
    page = visit("odd/100%")
    assert open_cases(page) == ["odd/100%"]
    for _ in range(2):
        page.click(f'#matrix a[href="#{LOST}"]')
        page.wait_for_selector(f'[id="{LOST}"][open] > summary:focus')
        page.evaluate("id => { document.getElementById(id).open = false }", LOST)
    assert open_cases(visit("100%")) == []


@pytest.mark.real
def test_every_command_is_reached_and_copied_by_keyboard(visit):
    page = visit(REGRESSED, permissions=["clipboard-read", "clipboard-write"])
    case = drawn(page, REGRESSED)
    shown, by_keys, by_button = case.locator(".command code").all_text_contents(), [], []
    assert {BISECT, ACCEPT, "tokendyno doctor", f"serve {MARKUP}"} < set(shown)
    case.locator("xpath=preceding-sibling::*[1]").locator("summary").focus()
    charts = 0
    page.keyboard.press("Tab")
    while case.locator(":focus").count():
        charts += case.locator(".chart:focus").count()
        for selector, key, copied in (("code", "Control+c", by_keys), ("button", "Enter", by_button)):
            if case.locator(f".command {selector}:focus").count():
                page.evaluate("navigator.clipboard.writeText('')")
                page.keyboard.press(key)
                if selector == "button":
                    case.locator("button:focus", has_text="Copied").wait_for()
                copied.append(page.evaluate("navigator.clipboard.readText()"))
        page.keyboard.press("Tab")
    assert by_keys == by_button == shown
    assert charts == case.locator(".chart").count()


@pytest.mark.real
def test_a_trend_marks_a_new_setup_and_a_crash_and_its_points_can_be_read(visit):
    page = visit(MOVED)
    case = drawn(page, MOVED)
    assert case.locator('.annotation-text:text-is("new set-up")').count() == 3
    assert "device Older GPU → Made-up GPU" in case.inner_text()
    assert "set-up changed" in case.locator("summary").inner_text()
    page.evaluate("id => { location.hash = id }", SHAKY)
    chart = drawn(page, SHAKY).locator(".chart").first
    said = page.locator(f'[id="{SHAKY}"] output').first
    chart.press("Home")
    assert re.match(r"output tokens/s: [\d.]+ · 2025-11-02 12:00 UTC · ", said.inner_text())
    chart.press("End")
    assert said.inner_text().startswith("no value that counts · 2025-12-23 12:00 UTC · crashed")


@pytest.mark.real
@pytest.mark.parametrize("title", ["Timeline", "Trend over"])
def test_charts_on_one_clock_zoom_together_also_on_a_phone(visit, title):
    page = visit(LOST, **PHONE)
    figure = drawn(page, LOST).locator("[data-linked]", has_text=title)

    def widths():
        ranges = figure.locator(".chart").evaluate_all("all => all.map(rangeOf)")
        return [high - low for low, high in ranges]

    whole = widths()
    assert len(whole) > 2
    figure.get_by_text("Zoom in").tap()
    assert widths() == pytest.approx([whole[0] / 2] * len(whole), rel=0.01)
    figure.locator(".chart").last.evaluate("box => Plotly.relayout(box, {'xaxis.range': box.whole})")
    assert widths() == pytest.approx([whole[-1]] * len(whole), rel=0.01)


@pytest.mark.real
def test_a_flame_graph_is_read_by_keyboard(visit):
    graph = drawn(visit(REGRESSED), REGRESSED).locator(".flame").first
    graph.press("ArrowRight")
    figures = graph.locator(":focus").get_attribute("title").splitlines()[-1]
    assert figures in graph.locator("xpath=following-sibling::output[1]").inner_text()


@pytest.mark.real
def test_a_lone_value_is_drawn_as_a_dot(visit):
    page = visit(LOST)
    drawn(page, LOST)
    sizes = page.evaluate("[[5], [1, 2, null, 3]].map(values => look('main', values).marker.size)")
    assert [[size > 0 for size in some] for some in sizes] == [[True], [False, False, False, True]]
