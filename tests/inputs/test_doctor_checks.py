from upperhand.doctor.inputs import _read
from upperhand.inputs.decoding import Decoder


async def test_doctor_takes_the_rewards_that_the_selector_takes(make_rig):
    rig = await make_rig(reward_type="amount", max=9, rewards_by="user", metrics={"left": {}})
    for reward in {"user": "u", "reward": 5}, {"id": 1, "reward": -5}, {"id": 1, "metric": "left"}:
        rig.append("rewards", reward)
    rig.append("rewards", {"id": 1, "metric": "lift"})
    sample = {key: rig.kafka.run(key, 0, end) for key, end in rig.ends().items()}

    [rejected] = _read(rig.config, Decoder(rig.config), sample).rejected
    assert "unknown metric 'lift'" in rejected.reason
