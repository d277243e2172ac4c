"""From a target to the build that is started: pinned once per run, then pulled or built."""

from functools import partial

from tokendyno.common.errors import DynoError, InputError
from tokendyno.common.progress import Progress
from tokendyno.data.launch import Build
from tokendyno.data.scripts import told_to_start
from tokendyno.data.specs import Target
from tokendyno.launch.builds import cache, images
from tokendyno.launch.builds.recipes import Job, check_recipe, uses_checkout
from tokendyno.launch.builds.repository import branch_tip, clean_head, is_remote


def pin(target: Target) -> Build:
    """Fixes what moves, without pulling or building: a tracked tag to its digest, a branch to its commit."""
    if target.track and target.track.image:
        return images.named(target.track.image, images.latest_digest(target.track.image))
    if branch := _branch(target):
        repo = check_recipe(target).repo
        if not repo:
            raise InputError(f"the target {target.id} tracks a branch, but its `build` has no `repo`")
        return Build(commit=branch_tip(repo, branch))
    return images.named(target.image) if target.image else Build()


def prepare(target: Target, progress: Progress, pinned: Build | None = None) -> Build:
    """The build, ready to start. An untracked image that is on the runner is not pulled again."""
    if target.in_cluster and target.track and target.track.image and not pinned:
        return images.named(target.track.image)  # the first start's node looks it up
    pinned = pinned or pin(target)
    if pinned.image:
        return _image_for(target, pinned.image, pinned.digest, progress)
    if pinned.commit:
        return prepare_revision(target, pinned.commit, progress)
    own_tree = target.build and target.build.repo if uses_checkout(target) else None
    return Build(commit=clean_head(own_tree) if own_tree else None)


def prepare_revision(target: Target, revision: str, progress: Progress) -> Build:
    """A commit or release, by the target's recipe. BuildError: this one revision is not to be had."""
    job = Job.of(target, revision, progress)
    build = cache.obtain(job.folder, lambda: job.make(progress), progress)
    if target.image and not job.recipe.makes_image:  # the work tree is mounted into the target's own image
        around = _image_for(target, target.image, None, progress)
        return build.replace(image=around.image, digest=around.digest)
    return build


def restore(target: Target, build: Build, progress: Progress) -> Build | None:
    """A baseline's build made startable again, or None if it is gone."""
    try:
        if build.image and not (target.on_this_host or build.checkout):
            return build  # whatever runs it will tell if it is gone
        image = _image_again(build, progress) if build.digest and target.on_this_host else None
        if image and not build.checkout:
            return build.replace(digest=image)
        if target.build and (revision := build.commit or (build.version if build.checkout else None)):
            rebuilt = prepare_revision(target, revision, progress)
            return rebuilt.replace(image=build.image, digest=image) if image else rebuilt
    except DynoError as error:
        progress.note(f"the baseline's build, {build.label}, cannot be restored: {error.problem}")
    return None


def keep(build: Build, key: str) -> None:
    """Keeps a baseline's image on the runner, as nightly tags expire upstream. One image is kept per key."""
    if build.digest:
        images.keep(build.digest, key)


def _branch(target: Target) -> str | None:
    if target.track and target.track.branch:
        return target.track.branch
    recipe = target.build
    if not (recipe and recipe.repo):
        return None
    if "revision" in told_to_start(target) and not (target.image and recipe.makes_image):
        return "HEAD"  # but never built in place of an image that was named
    # A local repository's work tree runs as it is. A remote one has none until some revision is built.
    return "HEAD" if uses_checkout(target) and is_remote(recipe.repo) else None


def _image_for(target: Target, name: str, digest: str | None, progress: Progress) -> Build:
    """An image that runs elsewhere is only named. This host may have no Docker, and no room for it."""
    return _image(name, digest, progress) if target.on_this_host else images.named(name, digest)


def _image(name: str, digest: str | None, progress: Progress) -> Build:
    if not digest:
        return images.find(name) or images.pull(name, None, progress)
    folder = cache.folder_for(name, digest)
    if not cache.holds(folder) and (present := images.find(name, digest)):
        return present
    # Through the cache, or a tracked nightly would add an image to the disk every night.
    pull = partial(images.pull, name, digest, progress)
    return cache.obtain(folder, lambda: cache.CachedBuild(build=pull(), own_image=digest), progress)


def _image_again(build: Build, progress: Progress) -> str | None:
    digest = str(build.digest)
    if not images.find(digest) and (kept := images.find_kept(digest)):
        return kept
    try:
        return _image(build.image or digest, digest, progress).digest
    except DynoError as error:
        progress.note(f"the baseline's image is gone: {error.problem}")
        return None
