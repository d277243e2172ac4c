"""Bisects of an embedding server, and of a number on the engine's own page."""

import pytest

pytestmark = pytest.mark.slow


def served_by(project, server, **keys):
    command = [word.replace("scripted_engine", server) for word in project.target["command"]]
    project.target |= {"command": command, **keys}
    project.write_matrix()


def test_an_engine_metric_is_bisected_by_its_name_alone(project):
    served_by(project, "limited_engine")
    commits = project.commits(8, {5: "--retries=1"})
    assert (
        project.bisect(commits[0], commits[-1], "--metric", 'LOWER:toy:retries_total{ cause="cache" }') == 0
    )
    assert project.answer["culprit"] == commits[5]


@pytest.mark.parametrize(
    ("change", "metrics"), [("--fault=first_word", {"answers"}), ("--ttft-ms=200", None)]
)
def test_other_vectors_and_slower_ones_are_found(project, change, metrics):
    project.workload = {"api": "embeddings", "prompts": 8, "batch": 2, "input_tokens": 24, "concurrency": 2}
    served_by(project, "pooling_engine", answers=True)
    commits = project.commits(6, {2: change})
    assert project.bisect(commits[0], commits[-1]) == 0
    assert project.answer["culprit"] == commits[2]
    assert project.answer["metric"] in (metrics or {"input_tokens_per_s", "e2e_ms.p50"})
