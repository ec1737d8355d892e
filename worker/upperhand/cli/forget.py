"""`upperhand forget`."""

from typing import Annotated

import typer

from upperhand.cli.shared import ConfigOption, JsonOption, load_clients, out, print_json


def forget(
    users: Annotated[list[str], typer.Argument(metavar="USER...", show_default=False)],
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove users from training and from every stored model, for good."""
    import asyncio

    from upperhand.admin.forget import forget

    models = asyncio.run(forget(load_clients(config), users))
    count = len(set(users))
    if as_json:
        print_json({"users": count, "models": models})
    else:
        who = "1 user" if count == 1 else f"{count} users"
        out.print(f"Forgot {who}. Stored models checked: {models}.", soft_wrap=True)
        out.print(
            "Copies of their messages in Kafka expire with each topic's retention.", soft_wrap=True
        )
