"""Erases users: from all later reading of the log, and from every stored model."""

from collections.abc import Sequence

from upperhand import limits
from upperhand.config import Config
from upperhand.errors import BadInput
from upperhand.log.omissions import erase_users
from upperhand.operations.models import open_shelf
from upperhand.users import user_keys


async def forget(config: Config, users: Sequence[str]) -> int:
    """Returns how many stored models were searched. It is safe to repeat."""
    if not all(0 < len(user) <= limits.NAME_LENGTH for user in users):
        raise BadInput(f"a user has from 1 to {limits.NAME_LENGTH} characters")
    try:
        keys = user_keys(users)
    except UnicodeEncodeError:
        raise BadInput("a user must be valid UTF-8") from None
    async with open_shelf(config) as shelf:
        await erase_users(config, keys)
        contents = await shelf.settle()
    return sum(len(history.versions) for history in contents.histories.values())
