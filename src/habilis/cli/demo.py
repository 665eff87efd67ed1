"""`habilis demo`."""

from habilis.cli.command import command


@command
def demo() -> int:
    """Watch a tool being made and reused. Needs no key: the model's replies are recorded."""
    from habilis.demo import play

    return play()
