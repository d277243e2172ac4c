"""Talks to a Kubernetes cluster. Only `api.py` needs the extra, so manifests can be shown without it."""

from functools import cache
from typing import TYPE_CHECKING, Any

from tokendyno.common.errors import RunnerError
from tokendyno.common.installation import with_origin
from tokendyno.data.specs import Kubernetes

if TYPE_CHECKING:
    from tokendyno.launch.kubernetes.api import Cluster

Object = dict[str, Any]  # as the API sends and takes it
ROLE_REMEDY = "apply the role.yaml that `tokendyno init --kubernetes NAMESPACE` writes"


class NoCluster(RunnerError):
    """This runner is not set up for any cluster, as opposed to one that does not answer."""


@cache
def connect(settings: Kubernetes) -> "Cluster":
    try:
        from tokendyno.launch.kubernetes.api import Cluster
    except ModuleNotFoundError as error:
        remedy = with_origin("pip install 'tokendyno[kubernetes]'")
        raise NoCluster(f"the Kubernetes client is not installed ({error})", remedy) from error
    return Cluster(settings)
