"""Any server with an OpenAI-compatible API, started by the user's own command or already running."""

from dataclasses import replace

from tokendyno.data.launch import Command, Dialect, Site
from tokendyno.data.specs import Target
from tokendyno.data.workload import POOLING, Api
from tokendyno.engines.base import Engine, refuse
from tokendyno.engines.bodies import IGNORE_EOS, USAGE, Fields, openai_dialect, pooling_dialect

_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")  # the second is in chat only


class OpenAi(Engine):
    install_hint = "check the target's `command`"
    program = ()
    apis = (*Engine.apis, *POOLING)
    ready_paths = ("/health", "/v1/models")

    def weight_patterns(self, target: Target) -> tuple[str, ...]:
        return ()  # the model is only a served name

    def command(self, target: Target, site: Site) -> Command:
        return self._launch(target, site, target.args)

    def dialects(self, target: Target, site: Site, api: Api | None) -> tuple[Dialect, ...]:
        if api in POOLING:
            return (pooling_dialect(api, target.model),)
        # Some servers refuse a field that they do not know.
        richest_first: tuple[Fields, ...] = (IGNORE_EOS | USAGE, USAGE, IGNORE_EOS, {})
        apis = (api,) if api else Engine.apis
        return tuple(
            replace(
                openai_dialect(one, target.model, fields, limit_field=limit), optional_fields=tuple(fields)
            )
            for one in apis
            for limit in _LIMIT_FIELDS[: 2 if one == "chat" else 1]
            for fields in richest_first
        )

    def _check_launch(self, target: Target) -> None:
        if not (target.command or target.image or target.track or target.build):
            refuse(target, "has nothing to start", "give the target a `command`, an `image` or a `url`")
        if not any("{port}" in text for text in (*target.command, *target.args, *target.env.values())):
            refuse(target, "is never told its port", 'put "{port}" in the `command`, `args` or `env`')
        if target.dummy_weights:
            refuse(target, "cannot make dummy weights", "pass the server's own option in `args`")
