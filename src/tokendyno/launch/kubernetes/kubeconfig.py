"""Finds the cluster and its credentials as kubectl does, where the client library does less."""

import base64
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import yaml
from lightkube import ConfigError, KubeConfig
from lightkube.config.client_adapter import sync_check_output
from lightkube.config.kubeconfig import DEFAULT_KUBECONFIG, SingleConfig
from lightkube.config.models import NameValue, User, UserExec

from tokendyno.launch.kubernetes import NoCluster, Object

_PATHS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


def load(context: str | None) -> SingleConfig:
    config = _find().get(context)
    assert config
    user = config.user or User()
    if user.exec and not (user.token or user.token_file):
        user = _with_plugin(user, user.exec, config)
    return config._replace(user=user)


def _find() -> KubeConfig:
    """KUBECONFIG comes before a Pod's service account. Files in it that do not exist are passed over."""
    named = os.environ.get("KUBECONFIG")
    if not named:
        with suppress(ConfigError):
            return KubeConfig.from_service_account()
    paths = [Path(name).expanduser() for name in (named or DEFAULT_KUBECONFIG).split(os.pathsep)]
    if found := [path.absolute() for path in paths if path.is_file()]:
        return _merged(found)
    if named:
        raise ConfigError(f"KUBECONFIG is {named}, and there is no such file")
    raise NoCluster("there is no kubeconfig or service account", "set KUBECONFIG")


def _merged(paths: Sequence[Path]) -> KubeConfig:
    """The first file to give a name, or the current context, wins."""
    merged: Object = {"clusters": [], "contexts": [], "users": []}
    for path in reversed(paths):  # the library keeps the last of a name
        content = dict(yaml.safe_load(path.read_text()) or {})
        merged["current-context"] = content.get("current-context") or merged.get("current-context")
        for kind in ("cluster", "context", "user"):
            merged[f"{kind}s"] += _entries(content, kind, path.parent)
    return KubeConfig.from_dict(merged)


def _entries(content: Object, kind: str, folder: Path) -> Iterator[Object]:
    """A path counts from the folder of the file that holds it."""
    for entry in content.get(f"{kind}s") or ():
        settings = dict(entry[kind] or {})
        settings |= {key: str(folder / settings[key]) for key in _PATHS if settings.get(key)}
        plugin = settings.get("exec")
        if plugin and os.sep in plugin["command"]:
            plugin["command"] = str(folder / plugin["command"])
        yield {"name": entry["name"], kind: settings}


def _with_plugin(user: User, plugin: UserExec, config: SingleConfig) -> User:
    """The library renews a plugin's token. It knows neither `v1`, nor plugins that give a certificate."""
    cluster = {
        "server": config.cluster.server,
        "certificate-authority-data": config.cluster.certificate_auth_data,
    }
    spec = {"interactive": False, "cluster": cluster}
    request = {"apiVersion": plugin.apiVersion, "kind": "ExecCredential", "spec": spec}
    plugin.env = [*(plugin.env or ()), NameValue("KUBERNETES_EXEC_INFO", json.dumps(request))]
    plugin.apiVersion = "client.authentication.k8s.io/v1beta1"  # which has the same fields
    env = os.environ | {variable.name: variable.value for variable in plugin.env}
    output = sync_check_output([plugin.command, *(plugin.args or ())], env)
    try:
        status = dict(json.loads(output)["status"])
        if status.get("token"):
            return user
        certificate, key = (_encoded(status[name]) for name in ("clientCertificateData", "clientKeyData"))
    except (KeyError, TypeError, ValueError):
        raise ConfigError(f"its plugin {plugin.command} gave neither a token nor a certificate") from None
    return User(client_cert_data=certificate, client_key_data=key)


def _encoded(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
