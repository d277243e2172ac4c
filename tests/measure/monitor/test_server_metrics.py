import random
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tokendyno.measure.monitor.metrics_page import EngineNumber, parse_page
from tokendyno.measure.monitor.server_metrics import ServerWatch

CAPTURES = Path(__file__).parents[2] / "captures"
COUNTERS = {"output_tokens": ("new_total", "old_total"), "preemptions": ("lazy",), "queue_s": ("reset",)}
GAUGES = {"running": ("running",), "kv_used": ("kv",)}


def watched(page_server, *pages, **options):
    watch = ServerWatch(options.get("url", page_server.url), options.get("headers"), COUNTERS, GAUGES)
    for number, page in enumerate(pages):
        page_server.page = page
        watch.read(number == 0, number == len(pages) - 1)
    return watch


@pytest.mark.parametrize("capture", ["vllm-0.32.0-metrics.txt", "llamacpp-b9222-metrics.txt"])
def test_picking_lines_agrees_with_parsing_the_whole_page(capture):
    text = (CAPTURES / capture).read_text()
    whole = {}
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            whole.setdefault(sample.name, []).append(sample.value)
    written = sorted(name for name in whole if f"\n{name}" in text)  # the parser renames some counters
    names = random.Random(0).sample(written, 8)
    assert parse_page(text, names) == {name: whole[name] for name in names}


def test_odd_lines_cost_only_themselves():
    text = 'a{x="} 7"} 1 1700000000\na NaN\na{broken\na two\na \na_more 5\r\na\t2e1\n# a 9'
    assert parse_page(text, ["a"]) == {"a": [1, 20]}


def test_counters_grow_and_gauges_are_kept_over_time(page_server):
    watch = watched(
        page_server,
        'new_total{e="0"} 10\nnew_total{e="1"} 5\nold_total 1\nreset 9\nrunning 0',
        'running{e="0"} 3\nrunning{e="1"} 4\nkv{e="0"} 0.9\nkv{e="1"} 0.5',
        'new_total{e="0"} 110\nnew_total{e="1"} 25\nold_total 2\nlazy 3\nreset 1',
    )
    assert watch.growth() == {"output_tokens": 120, "preemptions": 3}
    assert [sample.gauges for sample in watch.samples()] == [{"running": 0}, {"running": 7, "kv_used": 0.9}]


@pytest.mark.parametrize("pages", [(500, "lazy 5", "lazy 9"), ("lazy 1", "lazy 5", 500)])
def test_counters_need_both_ends(page_server, pages):
    assert watched(page_server, *pages).growth() == {}


def test_a_server_without_metrics_is_asked_once(page_server):
    watched(page_server, 404, 404, 404)
    assert len(page_server.asked) == 1


def test_a_mounted_page_behind_a_key(page_server):
    page_server.path = "/metrics/"
    watch = watched(
        page_server,
        "lazy 1",
        "lazy 3",
        url=f"{page_server.url}/v1/",
        headers={"Authorization": "Bearer the-key"},
    )
    assert watch.growth() == {"preemptions": 2}
    assert set(page_server.asked) == {"Bearer the-key"}


def test_an_engine_metric_is_found_under_the_name_that_openmetrics_declares():
    before, after = (f"# TYPE lost counter\nlost_total {count}\n" for count in (2, 5))
    assert [EngineNumber(f"lower:{name}").between(before, after) for name in ("lost", "lost_total")] == [3, 3]
