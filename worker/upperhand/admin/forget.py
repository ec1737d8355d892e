"""Erases users: from all later reading of the log, and from every stored model."""

from collections.abc import Sequence

from upperhand.admin.models import open_shelf
from upperhand.config import Config
from upperhand.log.omissions import erase_users
from upperhand.messages import check_name
from upperhand.runtime.user_keys import text_keys


async def forget(config: Config, users: Sequence[str]) -> int:
    """Returns how many stored models were searched. It is safe to repeat."""
    for user in users:
        check_name(user, "a user")
    async with open_shelf(config) as shelf:
        await erase_users(config, text_keys(users))
        contents = await shelf.settle()
    return sum(len(history.versions) for history in contents.histories.values())
