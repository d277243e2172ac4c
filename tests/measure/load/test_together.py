from tests.measure.load.wire_server import serve
from tests.support import factories
from tokendyno.common.progress import Progress
from tokendyno.data.launch import Site
from tokendyno.measure.client import EngineClient
from tokendyno.measure.load.together import run_together


def test_each_server_gets_the_same_prompts_with_its_own_headers(tokenizer):
    workload, site = (
        factories.workload(prompts=3, concurrency=1),
        Site(port=0, container=False, model="m", hub_cache=""),
    )

    def receiver(server, key):
        client = EngineClient(
            server.url, factories.target(), site, tokenizer, {"X-Key": key}, lambda: False, probes=False
        )
        return client.receiver(workload)

    with serve() as one, serve() as other:
        loads = run_together(
            [receiver(one, "a"), receiver(other, "b")], (), workload, "seed", Progress(), "load"
        )
    assert [load.ok.sum() for (load,) in loads] == [3, 3]
    assert [request.body for request in one.requests] == [request.body for request in other.requests]
    assert "X-Key: a\r\n" in one.requests[0].head
    assert "X-Key: b\r\n" in other.requests[0].head
