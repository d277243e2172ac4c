"""The ways in which a revision becomes a build."""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from tokendyno.common.errors import BuildError, InputError, RunnerError
from tokendyno.common.progress import Progress
from tokendyno.common.secret_places import VARIABLE, is_secret_name
from tokendyno.data.launch import Build
from tokendyno.data.scripts import check_told, told_to_start
from tokendyno.data.specs import Recipe, Target
from tokendyno.launch.builds import cache, images
from tokendyno.launch.builds.repository import Repository
from tokendyno.launch.builds.steps import run_step

_WHEEL_DOCKERFILE = Path(__file__).with_name("vllm-wheel.Dockerfile")
_PLACEHOLDER = re.compile(r"(?<!\$)\{(commit|short|revision|checkout)\}")
_RELEASE = re.compile(r"\w[\w.+@:/=-]*", re.ASCII)  # nothing that a shell would act on


def uses_checkout(target: Target) -> bool:
    texts = (*target.command, *target.args, *target.env.values(), *target.mounts, target.model)
    return any("{checkout}" in text for text in texts) or "checkout" in told_to_start(target)


def check_recipe(target: Target) -> Recipe:
    """Refuses a recipe that cannot work, or under which every revision would start the same code."""
    recipe, whose = target.build, f"the target {target.id}"
    if target.url and not target.start:
        problem = f"{whose} is a server that is already running, so no other revision of it can be started"
        raise InputError(problem, "give it `start` and `stop`, or an `image` or `command` in place of `url`")
    if recipe is None:
        raise InputError(f"{whose} does not say how to build a revision", "give it a `build` with a `repo`")
    if sum(map(bool, (recipe.image, recipe.wheels, recipe.dockerfile))) > 1:
        raise InputError(f"the `build` of {whose} has more than one of `image`, `wheels` and `dockerfile`")
    by_commit = re.search(r"(?<!\$)\{(commit|short)\}", f"{recipe.image} {recipe.command}")
    if not recipe.repo and (recipe.wheels or recipe.dockerfile or by_commit):
        raise InputError(f"the `build` of {whose} works on commits, but has no `repo`")
    if recipe.image and not _PLACEHOLDER.search(recipe.image):
        problem = f"`build.image` of {whose} names the same image for every revision"
        raise InputError(problem, "put {commit}, {short} or {revision} in its tag")
    check_told(target)
    if not (recipe.makes_image or uses_checkout(target) or "revision" in told_to_start(target)):
        remedy = "put {checkout}, the revision's work tree, in its `command`, `args`, `env` or `mounts`"
        if target.start:
            remedy = "put {revision}, or its work tree {checkout}, in `start`"
        raise InputError(
            f"{whose} would start the same code for every revision",
            f"{remedy}; or give its `build` an `image`, `wheels` or `dockerfile`",
        )
    return recipe


def from_runner(text: str, needed_by: str) -> str:
    """Fills each `${NAME}` with this runner's variable."""

    def fill(reference: re.Match[str]) -> str:
        if reference[1] not in os.environ:
            raise RunnerError(f"{needed_by} needs {reference[0]}, which is not set", "export it")
        return os.environ[reference[1]]

    return VARIABLE.sub(fill, text)


def _runner_settings(recipe: Recipe) -> dict[str, str | None]:
    """The runner's variables that decide what is built. A new key alone is no reason to build again."""
    texts = [value for key, value in recipe.build_args.items() if not is_secret_name(key)]
    names = VARIABLE.findall(" ".join([recipe.command or "", *texts]))
    return {name: os.environ.get(name) for name in names if not is_secret_name(name)}


def _pinned_base(name: str, progress: Progress) -> str:
    """A tag such as `nightly` is pulled once, and named by digest, so that no bisect mixes two bases."""
    digest = (images.find(name) or images.pull(name, None, progress)).digest
    return digest if digest and "@" in digest else name  # BuildKit cannot start from a local image's id


@dataclass(frozen=True)
class Job:
    """One revision under one recipe."""

    recipe: Recipe
    revision: str
    repository: Repository | None
    commit: str | None
    needs_tree: bool
    pulls: bool  # False where a ready-made image is only named, for whatever runs it to pull

    @classmethod
    def of(cls, target: Target, revision: str, progress: Progress) -> "Job":
        recipe = check_recipe(target)
        for value in recipe.build_args.values():
            from_runner(value, "`build.build_args`")  # fails before anything is cloned or pulled
        repository = Repository(recipe.repo, progress) if recipe.repo else None
        by_name = not repository or "{revision}" in recipe.model_dump_json()
        if by_name and not _RELEASE.fullmatch(revision):
            raise InputError(f"'{revision}' cannot fill {{revision}}", "name a release, a tag or a commit")
        commit = repository.resolve(revision) if repository else None
        if recipe.wheels:
            recipe = recipe.replace(wheels=_pinned_base(recipe.wheels, progress))
        name, pulls = revision if by_name else str(commit), target.on_this_host or not recipe.image
        return cls(recipe, name, repository, commit, uses_checkout(target), pulls)

    @property
    def folder(self) -> Path:
        recipe = self.recipe.model_dump(exclude={"repo"})
        if settings := _runner_settings(self.recipe):
            recipe["settings"] = settings
        address = self.repository and self.repository.address
        identity = (address, recipe, self.revision, self.commit, self.needs_tree)
        return cache.folder_for(*identity) if self.pulls else cache.folder_for(*identity, "not pulled")

    def make(self, progress: Progress) -> cache.CachedBuild:
        recipe, tree = self.recipe, self.folder / "tree"
        if self.repository and (self.needs_tree or recipe.command or recipe.dockerfile):
            self.repository.check_out(str(self.commit), tree)
        tree.mkdir(exist_ok=True)
        name = self._fill(recipe.image) if recipe.image else f"tokendyno-build:{self.folder.name}"
        here = recipe.makes_image and self.pulls
        ours = here and not (recipe.image and images.find(name))  # else it is the user's
        if recipe.command:
            self._run([shutil.which("bash") or "sh", "-c", self._fill(recipe.command, shlex.quote)], progress)
        if recipe.dockerfile:
            self._build_image(name, tree / recipe.dockerfile, {}, progress)
        if recipe.wheels:
            arguments = {"BASE": recipe.wheels, "COMMIT": "{commit}"}
            self._build_image(name, _WHEEL_DOCKERFILE, arguments, progress)
        if here:
            build = images.find(name) or images.pull(name, None, progress)
        else:
            build = images.named(name) if recipe.image else Build()
        labelled = self.repository and build.commit and self.repository.find(build.commit)
        if labelled and labelled != self.commit:
            raise BuildError(f"the image {name} holds commit {labelled[:10]}, not {str(self.commit)[:10]}")
        if not self.needs_tree:
            shutil.rmtree(tree, ignore_errors=True)
        if self.repository:
            version = self.repository.version(str(self.commit)) or build.version
        else:
            version = build.version if recipe.image else self.revision
        build = Build(
            image=name if recipe.image else None,
            digest=build.digest,
            commit=self.commit or build.commit,
            version=version,
            checkout=tree if self.needs_tree else None,
        )
        return cache.CachedBuild(build=build, own_image=name if ours else None)

    def _fill(self, template: str, quote: Callable[[str], str] = str) -> str:
        commit, tree = self.commit or "", self.folder / "tree"
        values = {"commit": commit, "short": commit[:7], "revision": self.revision, "checkout": tree}
        return _PLACEHOLDER.sub(lambda found: quote(str(values[found[1]])), template)

    def _run(self, argv: list[str], progress: Progress, env: Mapping[str, str] = {}) -> None:
        what = self.commit[:10] if self.commit else self.revision
        progress.note(f"building {what}")
        run_step(argv, self.folder / "tree", self.folder / "build.log", what, progress, env)

    def _build_image(
        self, name: str, dockerfile: Path, arguments: dict[str, str], progress: Progress
    ) -> None:
        # Through the command line, since the SDK cannot drive BuildKit, which vLLM's Dockerfile needs.
        if not shutil.which("docker"):
            raise RunnerError("the `docker` command is not installed", "install it with its buildx plugin")
        if not dockerfile.is_file():
            raise BuildError(f"{str(self.commit)[:10]} has no {self.recipe.dockerfile}")
        argv = ["docker", "build", "--network=host", "--force-rm", f"--file={dockerfile}", f"--tag={name}"]
        argv.append(f"--label={images.COMMIT_LABEL}={self.commit}")
        if self.recipe.stage:
            argv.append(f"--target={self.recipe.stage}")
        env = {}
        for key, value in {**arguments, **self.recipe.build_args}.items():
            if VARIABLE.search(value):  # it may be a secret, and any user can read a command line
                env[key] = from_runner(self._fill(value), "`build.build_args`")
                argv.append(f"--build-arg={key}")
            else:
                argv.append(f"--build-arg={key}={self._fill(value)}")
        self._run([*argv, "."], progress, env)


def with_checkout(text: str, target: Target, build: Build) -> str:
    """Outside a bisect, `{checkout}` is the recipe's local repository, or else the current folder."""
    repo = Path(target.build.repo) if target.build and target.build.repo else None
    checkout = build.checkout or (repo if repo and repo.is_absolute() else Path.cwd())
    return text.replace("{checkout}", str(checkout))
