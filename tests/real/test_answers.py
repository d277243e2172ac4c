"""The answers check on real llama.cpp, against a Q8_0 baseline."""

import pytest

from tests.support import real
from tests.support.project import Project
from tests.support.real_answers import HELD_OUT, TUNED_ON, Subject, raised

pytestmark = pytest.mark.real
CHANGES = TUNED_ON | HELD_OUT


@pytest.fixture(scope="module")
def subject(tmp_path_factory, llamacpp_bin):
    subject = Subject(Project(tmp_path_factory.mktemp("answers") / "project", None, None), "llamacpp")
    assert subject.run("--accept")["outcome"] == "accepted"
    return subject


@pytest.mark.parametrize("name", CHANGES)
def test_harmless_changes_pass_and_harmful_ones_fail(subject, name):
    change, harmful = CHANGES[name]
    case = subject.run(**change)
    assert (case["outcome"], raised(case)) == (("failed", ["wrong_answers"]) if harmful else ("pass", []))
    assert "log-probabilities moved" in (case["reason"] or case["answers_checked"])


def test_the_same_holds_behind_a_chat_template(dyno_project, llamacpp_bin):
    subject = Subject(dyno_project, "llamacpp", api="chat")
    assert subject.run("--accept")["outcome"] == "accepted"
    harmless, harmful = (
        subject.run(**TUNED_ON[name][0]) for name in ("flash attention off", "RoPE base 100")
    )
    assert (harmless["outcome"], raised(harmless)) == ("pass", [])
    assert "log-probabilities moved" in harmless["answers_checked"]
    assert (harmful["outcome"], raised(harmful)[0]) == ("failed", "wrong_answers")


def test_speculating_changes_no_answer_and_hides_no_fault(subject):
    drafting = ["--model-draft", str(real.gguf_model("Q4_0")), "--spec-type", "draft-simple"]
    drafting += ["--spec-draft-p-min", "0"]
    harmless, harmful = (subject.run(args=drafting, rope_base=base) for base in (None, 100))
    assert (harmless["outcome"], raised(harmless)) == ("pass", [])
    assert "by text" in harmless["answers_checked"]
    assert (harmful["outcome"], raised(harmful)[0]) == ("failed", "wrong_answers")
