import typer


def register(app: typer.Typer, tools: typer.Typer) -> None:
    pass
