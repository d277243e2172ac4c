"""Workloads with images, on a scripted server that reads their pixels."""

import pytest

pytestmark = pytest.mark.slow
SEE = {
    "prompts": 6,
    "input_tokens": 8,
    "output_tokens": 8,
    "concurrency": 3,
    "images": 2,
    "image_size": "320x240",
}


def run(project, fault, *options, expect=0):
    target = project.served_by("seeing_engine", f"--fault={fault}", workloads=["see"], answers=True)
    project.write({"a": target}, {"see": SEE}, defaults={"baseline_starts": 1, "tolerance": "900%"})
    project.tokendyno("run", *options, expect=expect)
    return project.cases["a/cpu/see"]


@pytest.mark.parametrize("manner", ["none", "thinks"])
def test_a_server_that_sees_is_accepted_and_never_gets_a_load_image_twice(dyno_project, manner):
    case = run(dyno_project, manner, "--accept")
    assert case["outcome"] == "accepted"
    assert not {"wrong_answers", "prompt_length_mismatch"} & {one["kind"] for one in case["findings"]}
    assert run(dyno_project, manner)["outcome"] == "pass"
    assert "8 of 8 answers about pictures were right" in dyno_project.cases["a/cpu/see"]["answers_checked"]
    of_loads = [line.split()[1:3] for line in dyno_project.logs.splitlines() if line.endswith("of the load")]
    assert len({checksum for checksum, _ in of_loads}) == len(of_loads) >= 12
    assert {images for _, images in of_loads} == {"2"}


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        ("ignores", "the engine ignores pictures"),
        ("nonsense", "are nonsense, and others each time"),
        ("bangs", "have no word in them"),
        ("swaps_colours", "the colour was wrong for 3 of 4 pictures"),
        ("when_busy", "right alone, and wrong at 3 streams"),
        ("breaks", "the server broke on every picture: HTTP 500"),
    ],
)
def test_one_that_does_not_fails_with_no_baseline(dyno_project, fault, why):
    case = run(dyno_project, fault, expect=1)
    assert case["outcome"] == "failed"
    assert why in case["reason"]


def test_a_model_that_names_no_colour_is_unchecked_unless_it_once_did(dyno_project):
    case = run(dyno_project, "reads_only")
    assert case["outcome"] == "no_baseline"
    assert any("names no colour or shape" in caveat for caveat in case["caveats"])
    run(dyno_project, "none", "--accept")
    assert "which the baseline had right" in run(dyno_project, "reads_only", expect=1)["reason"]
