"""Creates a Job together with the objects that must go when it goes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tokendyno.common.errors import InputError
from tokendyno.launch.kubernetes import Object
from tokendyno.launch.kubernetes.pod_patch import dropped

if TYPE_CHECKING:
    from tokendyno.launch.kubernetes.api import Cluster


def create_job(cluster: "Cluster", manifests: Sequence[Object], first_beat: Object) -> Object:
    """The Job has its deadline from the first moment, so that nothing can be left at any point."""
    wanted, *owned = manifests
    job = cluster.create(wanted | {part: wanted[part] | first_beat[part] for part in first_beat})
    check_kept(wanted, job)
    name, uid = job["metadata"]["name"], job["metadata"]["uid"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid}
    for one in owned:
        cluster.create(one | {"metadata": one["metadata"] | {"ownerReferences": [owner]}})
    return job


def check_kept(wanted: Object, job: Object) -> None:
    if unknown := list(dropped(wanted["spec"]["template"], job["spec"]["template"])):
        raise InputError(f"a Pod of this cluster has no {', '.join(unknown)}", "correct `kubernetes.pod`")
