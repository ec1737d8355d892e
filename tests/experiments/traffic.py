import itertools

_ids = itertools.count()


async def play(rig, experiment, count, clicked=(), **request):
    """Every selection is shown, and those of the `clicked` arms are clicked."""
    requests = [{"experiment": experiment, "id": next(_ids), **request} for _ in range(count)]
    selections = await rig.select(*requests)
    for selection in selections:
        feedback = {"experiment": experiment, "id": selection["id"]}
        rig.append("impressions", feedback)
        if selection["arm"] in clicked:
            rig.append("rewards", feedback)
    await rig.read()
    return selections


def counts(status):
    return {
        name: (arm["selections"], arm["pulls"], arm["reward_sum"])
        for name, arm in status["arms"].items()
    }


def answers(selections):
    return {(s["arm"], s["propensity"], s.get("reason")) for s in selections}
