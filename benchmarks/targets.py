"""How a benchmark ends: each target, as what it asks and whether that was met."""


def at_most(name, value, most):
    return f"{name}: {value:.3g} (at most {most})", value <= most


def at_least(name, value, least):
    return f"{name}: {value:.3g} (at least {least})", value >= least


def report(targets):
    """Prints them, and gives the exit status."""
    print("\nTargets")
    for what, met in targets:
        print(f"  {'met' if met else 'MISSED':<8}{what}")
    return not all(met for _, met in targets)
