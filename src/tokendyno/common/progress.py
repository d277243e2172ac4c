"""How long work tells a front end what it is doing."""


class Progress:
    """Says nothing; front ends pass a subclass."""

    stage = ""  # such as "target 3 of 10"

    def note(self, text: str) -> None:
        """One line that stays."""

    def warn(self, text: str) -> None:
        """Of a start. A front end need not repeat it for the next."""
        self.note(f"  warning: {text}")

    def advance(self, label: str, state: str, share: float | None = None, least_s: float = 0) -> None:
        """The work in hand, the share of it that is done, and the least time that the rest will take.

        The front end decides how often to show it.
        """
