"""Made-up keys in every place where people put one, through the real commands, into every output."""

import base64
import gzip
import json
import re
import shlex
import shutil
import zipfile
from types import SimpleNamespace

import pytest

from tests.support.histories import History
from tests.support.ports import free_port
from tests.support.project import CHAT, UNHURRIED, Project

pytestmark = pytest.mark.slow
# Every key holds the word "planted". An engine logs each by itself, so only its value can give it away.
FROM_RUNNER = {
    "OPENAI_KEY": "planted-openai",
    "PGPASSWORD": "planted-postgres",
    "GITLAB_PAT": "planted-gitlab",
    "ANYTHING": "planted-any-name",
    "ODD": "planted\"odd\\'é",
}
IN_MATRIX = [
    f"planted-{place}"
    for place in ("script", "json", "first", "second", "basic", "user", "query", "extra", "build", "variable")
]
TEST_WITH_A_KEY = """
import os, pytest

@pytest.mark.parametrize("key", [os.environ["ANYTHING"]])
def test_key(dyno_engine, key):
    assert not key
"""
LOGGER = """
import json, os, sys
for key in json.load(open(sys.argv[1])):
    print("WARNING as it is", key, "as JSON", json.dumps(key), "as repr", repr(key), flush=True)
print("WARNING arguments", sys.argv, flush=True)
"""


def write_engine(project, tmp_path, keys):
    """A command that logs `keys` and its own arguments, and then is the scripted server."""
    (tmp_path / "log.py").write_text(LOGGER)
    (tmp_path / "keys.json").write_text(json.dumps(keys))
    logger = shlex.join([project.python, str(tmp_path / "log.py"), str(tmp_path / "keys.json")])
    return logger, shlex.join(project.scripted()["command"])


def written(folder):
    """The text of all that the commands wrote, by name, with whatever is packed unpacked."""
    texts = {}
    for path in folder.rglob("*"):
        name = str(path.relative_to(folder))
        if path.suffix in (".zip", ".npz"):
            with zipfile.ZipFile(path) as archive:
                texts |= {f"{name}/{one}": archive.read(one).decode("latin-1") for one in archive.namelist()}
        elif path.is_file() and path.name != "matrix.yaml":
            texts[name] = path.read_text("latin-1")
    for number, packed in enumerate(re.findall(r"H4sI[\w+/=]{40,}", texts.get("page.html", ""))):
        texts[f"page.html/{number}"] = gzip.decompress(base64.b64decode(packed)).decode()
    return texts


def report_and_bundle(project, case):
    output = project.tokendyno("report", "results", "--html=page.html", "--markdown=page.md", "--annotations")
    return output + project.tokendyno("bundle", "results", "--case", case)


@pytest.fixture(scope="module")
def leaky(tmp_path_factory, scripted_command, tokenizer_path):
    """One target that serves and one that dies saying a key, both given keys in every way."""
    tmp_path = tmp_path_factory.mktemp("leaky")
    project = Project(tmp_path / "project", scripted_command, tokenizer_path)
    logger, server = write_engine(project, tmp_path, [*FROM_RUNNER.values(), *IN_MATRIX])
    script = f'{logger} "$@" --api-key planted-script; exec {server} @{{checkout}}/flags'
    args = [
        *("--api-key", "planted-first", "planted-second"),
        *("--config", '{"size": 1, "api_key": "planted-json"}'),
        *("--header", "Authorization: Basic planted-basic"),
        *("--from", "https://planted-user@example.invalid/a"),
        *("--to", "https://example.invalid/a?token=planted-query"),
        *("--unmarked", "planted-any-name"),
    ]
    env = {f"GIVEN_{number}": f"${{{name}}}" for number, name in enumerate(FROM_RUNNER)}
    history = History(tmp_path / "engine")
    history.commit(flags="--itl-ms=2")
    build = {"repo": str(history.folder), "command": "NPM_TOKEN=planted-build printenv NPM_TOKEN"}
    keys = {"args": args, "env": env | {"SERVICE_TOKEN": "planted-variable"}, "build": build}
    dies = f'{script} --crash-after=0 --crash-line="RuntimeError: refused $GIVEN_3"'
    targets = {
        "serves": project.scripted(command=["sh", "-c", script, "sh"], **keys),
        "dies": project.scripted(command=["sh", "-c", dies, "sh"], **keys),
    }
    chat = CHAT | {"sampling": [{"extra": {"api_key": "planted-extra", "min_p": 0.1}}]}
    project.write(targets, {"chat": chat}, defaults={"baseline_starts": 1, "confirm_starts": 0})
    plain = project.env | {"TOKENDYNO_CACHE": str(project.folder / "cache")}
    project.env = plain | FROM_RUNNER
    outputs = {
        "list": project.tokendyno("list"),
        "run": project.tokendyno("run", "--accept", "--commit=HEAD", expect=1),
    }
    project.env = plain  # as on another machine, which knows none of the keys
    outputs["report and bundle"] = report_and_bundle(project, "dies/cpu/chat")
    outputs["accept"] = project.tokendyno("accept", "results", "--case=serves/cpu/chat", "--baselines=again")
    return SimpleNamespace(project=project, texts=written(project.folder) | outputs)


def only(texts, pattern):
    (text,) = (text for name, text in texts.items() if re.fullmatch(pattern, name))
    return text


@pytest.mark.parametrize("key", [*FROM_RUNNER.values(), *IN_MATRIX, "planted"])
def test_no_file_or_output_holds(leaky, key):
    assert [name for name, text in leaky.texts.items() if key in text] == []


def test_the_keys_did_pass_through_each_of_them(leaky):
    texts = leaky.texts
    line = "WARNING as it is [secret] as JSON \"[secret]\" as repr '[secret]'\n"
    # A busy machine may have had the start repeated.
    first_log = min(name for name in texts if re.fullmatch(r"results/starts/.*serves.*/engine.log", name))
    for log in (first_log, "bundle.zip/candidate/engine.log"):
        assert texts[log].count(line) == len(FROM_RUNNER) + len(IN_MATRIX)
    assert only(texts, r"cache/builds/.*/build.log") == "[secret]\n"
    for name in ("run", "results/summary.json", "page.html", "page.md", "bundle.zip/README.md"):
        assert "refused [secret]" in texts[name], name
    assert "--api-key '[secret]' '[secret]' --config" in texts["list"]
    assert 'GIVEN_0="$OPENAI_KEY"' in texts["list"]


def test_the_baseline_keeps_all_but_the_keys(leaky):
    baseline = json.loads(only(leaky.texts, r"baselines/.*\.json"))
    target = baseline["provenance"]["target"]
    assert target["args"] == [
        *("--api-key", "[secret]", "[secret]"),
        *("--config", '{"size": 1, "api_key": "[secret]"}'),
        *("--header", "Authorization: Basic [secret]"),
        *("--from", "https://[secret]@example.invalid/a"),
        *("--to", "https://example.invalid/a?token=[secret]"),
        *("--unmarked", "[secret]"),
    ]
    assert (target["env"]["GIVEN_0"], target["env"]["SERVICE_TOKEN"]) == ("${OPENAI_KEY}", "[secret]")
    assert target["build"]["command"] == "NPM_TOKEN=[secret] printenv NPM_TOKEN"
    assert baseline["workload"]["sampling"][0]["extra"] == {"api_key": "[secret]", "min_p": 0.1}


def test_run_and_accept_write_the_same_baseline(leaky):
    assert only(leaky.texts, r"baselines/.*\.json") == only(leaky.texts, r"again/.*\.json")


def test_results_of_an_earlier_release_are_packed_and_accepted_without_their_keys(leaky, dyno_project):
    """That release stored a key inside a script as it was, and let it into the log."""
    project = dyno_project
    shutil.copytree(leaky.project.folder / "results", project.folder / "results")
    for path in project.folder.glob("results/**/*"):
        if path.suffix in (".json", ".log"):
            text = path.read_text().replace("--api-key [secret];", "--api-key planted-script;")
            path.write_text(text.replace("as it is [secret]", "as it is planted-script"))
    assert "planted-script" in json.dumps(project.summary)
    project.tokendyno("bundle", "results", "--case=serves/cpu/chat")
    project.tokendyno("accept", "results", "--case=serves/cpu/chat")
    shutil.rmtree(project.folder / "results")
    assert [name for name, text in written(project.folder).items() if "planted" in text] == []


def test_a_password_that_is_also_a_name_damages_nothing(dyno_project):
    project = dyno_project
    project.env |= {
        "PGPASSWORD": "transformers",
        "A": "candidate",
        "B": "accepted",
        "C": "output_tokens_per_s",
    }
    env = {"ADMIN_PASSWORD": "transformers", "ARM": "${A}", "OUTCOME": "${B}", "METRIC": "${C}"}
    serves = project.scripted(*UNHURRIED, env=env, model="org/transformers-7b", baseline_starts=1)
    absent = {"engine": "transformers", "model": "org/m", "hardware": "h100", "workloads": ["chat"]}
    project.write({"transformers": serves, "absent": absent})
    case_id = "transformers/cpu/chat"
    assert case_id in project.tokendyno("run", "--accept")

    assert project.cases["absent/h100/chat"]["case"]["target"]["engine"] == "transformers"
    result = project.cases[case_id]
    (sample,) = result["samples"]
    assert (result["outcome"], sample["arm"]) == ("accepted", "candidate")
    assert "output_tokens_per_s" in result["case"]["policy"]["metrics"]
    assert result["provenance"]["target"]["model"] == "org/transformers-7b"
    assert result["provenance"]["target"]["env"]["ADMIN_PASSWORD"] == "[secret]"
    assert (project.folder / "results" / sample["record"]).is_file()
    assert (project.folder / "results" / result["log"]).is_file()
    assert case_id in result["reproduce"]
    assert "unchanged" in project.tokendyno("accept", "results", "--case", case_id)

    with_password = project.tokendyno("report", "results")
    project.env.pop("PGPASSWORD")
    assert case_id in with_password
    assert project.tokendyno("report", "results") == with_password


def test_after_new_keys_the_baseline_applies_and_its_build_starts_again(dyno_project, tmp_path):
    project, history = dyno_project, History(tmp_path / "engine")
    cache = tmp_path / "model cache"
    cache.mkdir()
    server = shlex.join(project.scripted()["command"])

    def write(key, said):
        project.env |= {"CACHE": str(cache), "LOGIN": key, "TOKENDYNO_CACHE": str(tmp_path / "builds")}
        target = project.scripted(
            command=["sh", "-c", f"exec {server} --api-key {key} --say {said} @{{checkout}}/flags"],
            api_key_env="LOGIN",
            env={"HF_HOME": "${CACHE}"},
            model=f"{cache}/m",
            mounts=[str(cache)],
            build={"repo": str(history.folder)},
            metrics=["tpot_ms.p50"],
            tolerance="100%",
            baseline_starts=2,
        )
        project.write({"a": target}, {"chat": CHAT | {"sampling": [{"extra": {"api_key": f"{key}-extra"}}]}})

    (cache / "m").mkdir()
    history.commit(flags="--itl-ms=10")
    write("planted-old", "old-script")
    output = project.tokendyno("run", "--accept", "--commit=HEAD")
    history.commit(flags="--itl-ms=100")
    write("planted-new", "new-script")
    output += project.tokendyno("run", "--commit=HEAD", expect=1)

    result = project.cases["a/cpu/chat"]
    assert result["outcome"] == "regressed"
    references = [sample for sample in result["samples"] if sample["arm"] == "reference"]
    assert references
    for sample in references:  # the old script, with today's key
        assert (sample["completed"], sample["failed"]) == (CHAT["prompts"], 0)
        assert (
            "old-script" in (project.folder / "results/starts" / sample["start"] / "engine.log").read_text()
        )
    stored = result["baseline"]["provenance"]["target"]
    assert (stored["model"], stored["mounts"]) == (f"{cache}/m", [str(cache)])
    output += report_and_bundle(project, "a/cpu/chat")
    assert [
        name for name, text in (written(project.folder) | {"": output}).items() if "planted" in text
    ] == []


def test_a_bisect_from_results_hides_keys_though_it_reads_no_matrix(dyno_project, tmp_path):
    project, history = dyno_project, History(tmp_path / "engine")
    project.env |= {"ANYTHING": "planted-any-name", "TOKENDYNO_CACHE": str(project.folder / "cache")}
    options = ("--say", "given $GIVEN", "@{checkout}/flags")
    build = {"repo": str(history.folder)}
    project.write({"a": project.scripted(*options, env={"GIVEN": "${ANYTHING}"}, build=build)})
    good = history.commit(flags="--itl-ms=2")
    history.commit(flags="--exit-at-startup")
    project.tokendyno("run", "--commit=HEAD", expect=1)
    (project.folder / "perf_tests/matrix.yaml").unlink()
    command = "--build=NPM_TOKEN=planted-build printenv NPM_TOKEN"
    output = project.tokendyno("bisect", "--from=results", f"--good={good}", command, "--json=answer.json")
    texts = written(project.folder) | {"bisect": output}
    assert any("given [secret]" in text for name, text in texts.items() if name.startswith("cache/bisects"))
    assert [name for name, text in texts.items() if "planted" in text] == []


def test_a_key_in_the_name_of_a_failing_test_is_hidden(dyno_project):
    project = dyno_project
    project.env["ANYTHING"] = "planted-parameter"
    project.write({"a": project.scripted(env={"GIVEN": "${ANYTHING}"})})
    (project.folder / "perf_tests/test_own.py").write_text(TEST_WITH_A_KEY)
    project.pytest("-k", "test_key", expect=1)
    assert "test_key[" in project.summary["failed_tests"][0]["id"]
    assert [name for name, text in written(project.folder / "results").items() if "planted" in text] == []


def test_what_is_under_test_gets_a_secret_of_the_harness_only_by_naming_it(dyno_project, tmp_path):
    project, history, port = dyno_project, History(tmp_path / "engine"), free_port()
    project.env |= {
        "TOKENDYNO_WEBHOOK": "https://chat.invalid/planted-webhook",
        "GITHUB_TOKEN": "planted-github",
        "GH_TOKEN": "planted-named",
        "HF_TOKEN": "planted-hub",
        "TOKENDYNO_CACHE": str(tmp_path / "cache"),
    }
    history.commit(flags="")
    target = project.scripted(baseline_starts=1, build={"repo": str(history.folder)})
    server = shlex.join(target.pop("command"))

    def telling(name):
        return f": $GH_TOKEN; env | tee {tmp_path}/{name}.env"

    process = {"command": ["sh", "-c", f"{telling('process')}; exec {server} @{{checkout}}/flags"]}
    process["build"] = target.pop("build") | {"command": telling("build")}
    process["track"] = {"branch": "main"}
    scripts = {
        "url": f"http://127.0.0.1:{port}",
        "start": f"{telling('start')}; {server.replace('{port}', str(port))} & echo $! >{tmp_path}/pid",
        "stop": f"{telling('stop')}; kill $(cat {tmp_path}/pid)",
    }
    pod = {"spec": {"containers": [{"name": "proxy", "args": ["--api-key", "planted-pod"]}]}}
    hardware = {"cpu": {"accelerator": "cpu"}, "far": {"accelerator": "cpu", "kubernetes": {"pod": pod}}}
    store = {"env": {"STORE": "AccountName=a;AccountKey=planted-store"}}
    targets = {"process": target | process | store, "scripts": target | scripts | {"hardware": "far"}}
    project.write(targets, hardware=hardware)
    output = project.tokendyno("run", "--accept") + report_and_bundle(project, "process/cpu/chat")

    assert set(project.outcomes.values()) == {"accepted"}
    for name in ("build", "process", "start", "stop"):
        given = set(re.findall(r"planted-\w+", (tmp_path / f"{name}.env").read_text()))
        assert given - {"planted-store"} == {"planted-named", "planted-hub"}, name
    texts = written(project.folder) | {"": output}
    assert [name for name, text in texts.items() if "planted" in text] == []
