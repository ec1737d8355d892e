import pytest

from upperhand.admin.rules import Rules

TEMPLATE = {"count_on": "impression", "window": "10s"}


@pytest.fixture
def newsroom(make_rig):
    """Makes a rig whose file also has the template `t-*`, with these settings."""

    async def make(experiment=None, **template):
        rig = await make_rig({"templates": {"t-*": TEMPLATE | template}}, **experiment or {})
        rules = {}

        async def tick(time):
            """Moves the clock, and runs the chores that a selector would have run by then."""
            selector = rig.selector
            own = rules.setdefault(selector, Rules(rig.kafka, selector.upkeep))
            await selector.control.catch_up()
            await rig.close(time)
            await selector.batcher.publish()
            await selector.closer.adopt(rig.session, age=0)
            selector.upkeep.is_leader = True
            await selector.upkeep.review(rig.session)
            await own.apply(rig.session)
            await rig.session.follow_control()

        rig.tick = tick
        return rig

    return make
