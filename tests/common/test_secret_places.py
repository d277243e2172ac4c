"""Which text counts as a secret, and which must stay. Every key here is made up."""

import json
import shlex
from urllib.parse import quote

import pytest

from tests.support import factories
from tokendyno.common import secrets
from tokendyno.common.errors import RunnerError
from tokendyno.common.progress import Progress
from tokendyno.common.secret_places import hide, in_script, is_secret_name
from tokendyno.data.measurement_key import MeasurementKey
from tokendyno.data.redaction import hidden_arguments, redacted
from tokendyno.data.specs import Hardware
from tokendyno.jobs.run.stored_secrets import with_secrets_of
from tokendyno.matrix.secrets import secrets_of

KEY = "made-up-0001"


@pytest.fixture(autouse=True)
def _forget_secrets(monkeypatch):
    monkeypatch.setattr(secrets, "_known", set())


def test_names():
    secret = "HF_TOKEN OPENAI_KEY PGPASSWORD GITLAB_PAT DB_PASS --api-keys accessToken apiKey X-API-Key"
    secret += " AccountKey masterKey TOKENDYNO_WEBHOOK --webhook-url"
    plain = (
        "MAX_TOTAL_TOKENS TOKENIZERS_PARALLELISM IGNORE_EOS_TOKEN --tokenizer --api-key-file stop_token "
        "prompt_cache_key promptCacheKey custom_post_pass --no-auth PATH PWD"
    )
    assert [name for name in f"{secret} {plain}".split() if is_secret_name(name)] == secret.split()


@pytest.mark.parametrize(
    "script",
    [
        "serve --api-key <K> --port 1",
        "serve --api-key <K> '<K>' \"<K>\" | tee log",
        "serve --api-key \\\n  <K>\necho done",
        "serve --hf-token <K> org/model",
        "serve --api-key=<K>; echo done",
        'bash -c "serve --api-key <K>" && echo "done"',
        "export NPM_TOKEN='<K>' && DB_PASS=<K> make",
        "docker build --build-arg=GITLAB_PAT=<K> .",
        '{"api_key": "<K>", "size": 1, "inner": {"api_keys": ["<K>", "<K>"]}}',
        'serve --config "{\\"password\\": \\"<K>\\"}"',
        "{'apiKey': '<K>'}",
        "curl -H 'Authorization: Basic <K>' -H \"X-API-Key: <K>\" host",
        "mount 'AccountName=a;AccountKey=<K>;EndpointSuffix=core.windows.net'",
        "connect 'Server=db;Uid=me;Pwd=<K>;Encrypt=yes' 'host=db password=<K> port=1'",
        "git clone https://<K>@host/a.git",
        "curl 'https://host/a?b=1&token=<K>&c=2' https://host/?X-Amz-Signature=<K>",
    ],
)
def test_only_the_secret_of_a_script_is_hidden(script):
    text, expected = script.replace("<K>", KEY), script.replace("<K>", "[secret]")
    assert hidden_arguments(["sh", "-c", text]) == ("sh", "-c", expected)
    assert hide(expected, in_script(expected)) == expected
    case = factories.case(target=factories.target(command=["sh", "-c", text]))
    assert secrets_of([case], {}).hidden == {KEY}


@pytest.mark.parametrize(
    "line",
    [
        "--use-auth-token --port 8000 --max-total-tokens 12345678 --tokenizer gpt2-large",
        "PWD=/home/somebody hf_oauth_expiration_minutes flask-app-with-a-very-long-name-of-its-own",
        "'Server=db;Password=${PASSWORD};Uid=me'",
        "--ssl-key {checkout}/key.pem --require-auth true",
        "sh -c 'serve --api-key \"$KEY\" --hf-token ${HF_TOKEN} --password $(cat file)'",
        "'Authorization: Bearer ${KEY}' https://me:${PASSWORD}@host https://host/?token=${KEY}",
        "ssh://git@host/a.git git+https://host/a@main registry/auth:1.0 image@sha256:0123",
        """'{"eos_token": "</s>", "pass_config": {"fuse": true}, "api_key": null}'""",
    ],
)
def test_what_is_no_secret_stays(line):
    assert list(hidden_arguments(shlex.split(line))) == shlex.split(line)


def test_a_secret_argument_is_hidden_whole_however_short_or_odd():
    words = [
        "--api-key",
        "a",
        "-b c;d-e",
        "--fast",
        "--password=x y'z",
        "-e",
        "TOKEN=a;b",
        "https://me:p@ss@host",
    ]
    assert " ".join(hidden_arguments(words)) == (
        "--api-key [secret] [secret] --fast --password=[secret] -e TOKEN=[secret] https://[secret]@host"
    )


@pytest.mark.parametrize(
    "write",
    [json.dumps, repr, quote, shlex.quote, lambda key: repr(key.encode()), lambda key: json.dumps(repr(key))],
)
def test_a_value_is_found_however_a_program_escapes_it(write):
    key = "made\"up\\'<é key"
    secrets.remember(key)
    assert secrets.scrub(write(key)).strip("b'\"") == "[secret]"


def test_overlapping_values_and_the_lines_of_a_long_one_leave_nothing():
    for value in ("made-up-first", "first-and-second", "line-number-1\nline-number-2", "[secret]", "short"):
        secrets.remember(value)
    assert secrets.scrub("made-up-first-and-second, line-number-2, short") == "[secret], [secret], short"


def test_the_parts_of_a_value_are_secrets_too():
    target = factories.target(
        command=["sh", "-c", "serve --api-key $OWN --password pass\\ word-3"],
        args=["--api-key=listed-1,listed-2"],
        env={"OWN": "set-in-env", "A": "${HEADER}", "B": "${PROXY}"},
    )
    environ = {"HEADER": "Basic in-header", "PROXY": "http://me:in%2Faddress@proxy", "OTHER": "not-taken"}
    found = secrets_of([factories.case(target=target)], environ).hidden
    assert {"set-in-env", "pass word-3", "listed-1", "listed-2", "in-header", "in/address"} <= found
    assert "not-taken" not in found


def test_a_request_field_counts_for_the_measurement_unless_it_is_a_secret():
    def key(**extra):
        workload = factories.workload(sampling=[{"extra": extra}])
        return MeasurementKey(factories.provenance(), workload, None)

    old = key(api_key=KEY, stop_token="a", schema={"password": {"type": "string"}})
    secrets.remember("a-known-value")
    rotated = key(api_key=12345678, stop_token="a", schema={"password": {"type": "string"}})
    assert (old.differences(rotated), old.digest()) == ((), rotated.digest())
    assert old.differences(key(api_key=KEY, stop_token="b", schema={"password": {"type": "string"}}))
    assert old.differences(key(api_key=KEY, stop_token="a", schema={"password": {"type": "number"}}))


@pytest.mark.parametrize(
    ("then", "now", "expected"),
    [
        ("sh -c 'x --old --api-key K1'", "sh -c 'y --api-key N1 --new'", "sh -c 'x --old --api-key N1'"),
        ("--api-key K1 K2 --old", "--api-key N1 N2", "--api-key N1 N2 --old"),
        ("--api-key K1 K2", "--api-key=N1", "--api-key N1 N1"),
        ("sh -c 'x --api-key K1'", "x --api-key N1", "sh -c 'x --api-key N1'"),
        ("https://K1@a https://K2@b", "https://N2@b https://N1@a", "https://N1@a https://N2@b"),
        ("--api-key K1 K2 --old --hf-token=K3", "--new", "--old"),
        ("--backend [secret]", "--backend FLASH_ATTN", "--backend FLASH_ATTN"),
    ],
)
def test_a_stored_launch_gets_todays_secrets_and_nothing_else_of_today(then, now, expected):
    old, new = (factories.target(command=shlex.split(line)) for line in (then, now))
    for stored in (redacted(old), old):  # an earlier release stored some as they were
        assert list(with_secrets_of(new, stored, Progress()).command) == shlex.split(expected)


def test_stored_variables_get_todays_secrets():
    old = factories.target(
        env={"OPTIONS": "--old --api-key K1", "A_TOKEN": "K2", "GONE_TOKEN": "K3", "B": "1"}
    )
    new = factories.target(env={"OPTIONS": "--new --api-key N1", "A_TOKEN": "${A}", "B": "2"})
    expected = {"OPTIONS": "--old --api-key N1", "A_TOKEN": "${A}", "B": "1"}
    assert with_secrets_of(new, redacted(old), Progress()).env == expected


def test_a_script_whose_secret_is_gone_is_not_started_with_a_wrong_one():
    old = factories.target(command=["sh", "-c", "x --api-key K1"])
    with pytest.raises(RunnerError, match="after `--api-key`"):
        with_secrets_of(factories.target(command=["x", "--hf-token", "N1"]), redacted(old), Progress())


JWT = "eyJtYWRlIjoidXAifQ.eyJub3QiOiJyZWFsIn0.made-up_signature"


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ("got <K> from the job", f"ghs_123456_{JWT}"),
        ("got <K> from the job", "ghs_" + "m4" * 18),
        ("token '<K>'", f"hf_oauth_{JWT}"),
        ("token '<K>'", f"hf_jwt_{JWT}"),
        ("token '<K>'", "hf_oauth_" + "m4" * 16),
        ('{"id": "<K>"}', JWT),
        ("upstream refused <K>", "sk-proj-" + "m4_" * 12),
        ("login <K> failed", "nvapi-" + "m4-" * 12),
        ("POST https://hooks.slack.com/<K> 200", "services/T0MADEUP/B0MADEUP/madeUp0001"),
        ("{'STORE': 'AccountName=a;AccountKey=<K>;EndpointSuffix=b'}", "made/Up+0001=="),
        ("Endpoint=sb://a/;SharedAccessKeyName=root;SharedAccessKey=<K>", "made/Up+0001="),
        ("BlobEndpoint=b;SharedAccessSignature=<K>&sp=r&sig=<K>", "made%2FUp0001"),
        ("Driver=x;UID=me;PWD=<K>;Encrypt=yes", "{made;up}"),
        ("cannot connect: host=db password=<K>, with Args(ssl_password=None, port=1)", "made,up"),
    ],
)
def test_a_log_loses_a_secret_that_only_its_form_gives_away(line, key):
    assert secrets.scrub(line.replace("<K>", key)) == line.replace("<K>", "[secret]")


def test_the_key_inside_a_variable_of_the_runner_is_a_secret_by_itself():
    environ = {"STORE": f"AccountName=public-name;AccountKey={KEY}", "PWD": "/home/somebody"}
    assert secrets.environment_secrets(environ) == {KEY}


def with_pod(key, level="1"):
    variables = [
        {"name": "VLLM_API_KEY", "value": f"{key}-variable"},
        {"name": "STORE", "value": f"AccountName=a{level};AccountKey={key}-store"},
        {"name": "LEVEL", "value": level},
        {"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": {"name": "hub-login", "key": "read-only"}}},
    ]
    probe = {"httpGet": {"port": 80, "httpHeaders": [{"name": "X-API-Key", "value": f"{key}-header"}]}}
    spec = {
        "containers": [
            {"name": "engine", "env": variables},
            {"name": "proxy", "args": ["--level", level, "--token", f"{key}-option"], "livenessProbe": probe},
        ],
        "initContainers": [{"name": "login", "command": ["sh", "-c", f"DB_PASS={key}-script login {level}"]}],
        "tolerations": [{"key": "nvidia.com/gpu", "value": "present"}, {"key": "other"}],
        "volumes": [{"name": "tls", "secret": {"secretName": "engine-certificate"}}],
        "automountServiceAccountToken": False,
    }
    pod = {"metadata": {"annotations": {"example.com/api-key": f"{key}-annotation"}}, "spec": spec}
    return factories.target(hardware=Hardware(name="gpu", accelerator="nvidia", kubernetes={"pod": pod}))


def test_a_pod_is_stored_with_all_but_its_secrets():
    target = with_pod(KEY)
    keys = {f"{KEY}-{place}" for place in ("variable", "store", "header", "option", "script", "annotation")}
    assert secrets_of([factories.case(target=target)], {}).hidden == keys
    expected = target.model_dump_json()
    for key in keys:
        expected = expected.replace(key, "[secret]")
    assert redacted(target).model_dump_json() == expected
    assert redacted(redacted(target)) == redacted(target)


def test_a_stored_pod_gets_todays_secrets_and_nothing_else_of_today():
    stored = redacted(with_pod("old-key", level="1"))
    assert with_secrets_of(with_pod("new-key", level="2"), stored, Progress()) == with_pod("new-key", "1")
