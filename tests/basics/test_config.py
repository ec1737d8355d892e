import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from upperhand.config import Config, Experiment, Input, Kafka, load_config, make_config
from upperhand.runtime.errors import BadInput

BANNER = '[experiments.banner]\ncount_on = "impression"\n'


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "upperhand.toml").write_text(text, encoding)
        return load_config(tmp_path / "upperhand.toml")

    return load


def test_arms_and_durations_are_read_as_people_write_them(load):
    arms = 'arms = ["a", 42, { name = "d", unit_reward = 3 }]\n'
    text = f'retention = "2d"\r\n{BANNER}{arms}half_life = "1.5h"'
    config = load(text, "utf-8-sig")
    banner = config.experiments["banner"]
    assert [(arm.name, arm.unit_reward) for arm in banner.arms] == [("a", 1), ("42", 1), ("d", 3)]
    assert (config.retention, banner.half_life, banner.window) == (172_800, 5400, 600)


def test_the_environment_overrides_secret_files_which_override_the_file(
    load, tmp_path, monkeypatch
):
    secrets = tmp_path / "secrets"
    secrets.mkdir()
    (secrets / "upperhand_http__token").write_text("from-a-file\n")
    (secrets / "upperhand_prefix").write_text("secret")
    monkeypatch.setenv("UPPERHAND_SECRETS_DIR", str(secrets))
    monkeypatch.setenv("UPPERHAND_PREFIX", "env")
    monkeypatch.setenv("UPPERHAND_KAFKA__BROKERS", "one:1, two:2")
    monkeypatch.setenv("UPPERHAND_EXPERIMENTS__BANNER__WINDOW", "5s")
    config = load(f'prefix = "file"\n[http]\ntoken = "old"\nbind = "[::1]:1"\n{BANNER}')
    assert (config.prefix, config.http.token.get_secret_value()) == ("env", "from-a-file")
    assert (config.kafka.brokers, config.http.bind) == (["one:1", "two:2"], "[::1]:1")
    assert config.experiments["banner"].window == 5
    assert "from-a-file" not in repr(config)


def test_a_secret_file_that_is_not_text_is_refused(load, tmp_path, monkeypatch):
    (secrets := tmp_path / "secrets").mkdir()
    (secrets / "upperhand_http__token").write_bytes(b"\xffhunter2")
    monkeypatch.setenv("UPPERHAND_SECRETS_DIR", str(secrets))
    with pytest.raises(BadInput, match="not UTF-8"):
        load(BANNER)


def test_a_variable_that_is_not_text_is_refused(load, monkeypatch):
    monkeypatch.setenv("UPPERHAND_REDIS__PASSWORD", "\udcffhunter2")
    with pytest.raises(BadInput, match="UPPERHAND_REDIS__PASSWORD: its value is not UTF-8"):
        load(BANNER)


def test_a_variable_with_one_underscore_too_few_is_refused(load, monkeypatch):
    monkeypatch.setenv("UPPERHAND_REDIS_PORT", "as Kubernetes sets for a Service")
    load(BANNER)
    monkeypatch.setenv("UPPERHAND_HTTP_TOKEN", "hunter2")
    with pytest.raises(BadInput, match="write UPPERHAND_HTTP__TOKEN"):
        load(BANNER)


def test_the_file_is_found_by_the_variable_or_in_the_folder(tmp_path, monkeypatch):
    for name in "upperhand", "other":
        (tmp_path / f"{name}.toml").write_text(f'prefix = "{name}-file"')
    monkeypatch.chdir(tmp_path)
    assert load_config().prefix == "upperhand-file"
    monkeypatch.setenv("UPPERHAND_CONFIG", "other.toml")
    assert load_config().prefix == "other-file"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("prefx = 1", "prefx: unknown key"),
        ('_env_file = "x"', "_env_file: unknown key"),
        ('[experiments.banner]\ncounton = "impression"', "experiments.banner.counton: unknown key"),
        ("[experiments.banner]", "experiments.banner.count_on: required"),
        (BANNER + "window = 600", "experiments.banner.window"),
        (BANNER + 'window = "0s"', "experiments.banner.window"),
        (BANNER + 'policy = "greedy"', "experiments.banner.policy: must be one of ucb"),
        (BANNER + 'reward_type = "amount"', "needs max"),
        (BANNER + 'reward_type = "rating"\nmin = 5\nmax = 1', "max must be above 5"),
        (BANNER + "max = 50", "max does not apply"),
        (BANNER + 'arms = ["a", "a"]', "'a' twice"),
        (BANNER + "arms = []", "experiments.banner.arms"),
        (BANNER + "holdout = nan", "experiments.banner.holdout"),
        ('prefix = "a{b}"', "prefix"),
        ('[kafka]\nbrokers = ["no-port"]', "kafka.brokers.0"),
        ('[kafka]\nsasl_password = "hunter2"', "security_protocol"),
        ('[redis]\nurl = "redis://hunter2/x@host"', "redis.url: percent-encode"),
        ('[redis]\nurl = "rediss://me:123#hunter2@host"', "redis.url: percent-encode"),
        ('[redis]\nurl = "http://:hunter2@host"', "redis.url"),
        ('[redis]\nurl = "redis://:hunter2@host/db1"', "redis.url: its path must be"),
        ('[redis]\nurl = "redis://host?password=hunter2&ssl=true"', "TLS is rediss://"),
        ('[[inputs]]\nkind = "reward"\ntopic = "t"\nfields = { price = "p" }', "fields.price"),
        ('data_dir = "a\\u0000b"', "data_dir: a path cannot"),
        ("prefix = ", "not valid TOML"),
        ("x = " + "[" * 100_000, "not valid TOML"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_is_one_line_that_names_the_key_and_no_secret(load, text, named):
    with pytest.raises(BadInput) as raised:
        load(text)
    assert named in str(raised.value)
    assert "\n" not in str(raised.value)
    assert "hunter2" not in str(raised.value)


keys = st.sampled_from(
    [key for kind in (Config, Kafka, Experiment, Input) for key in kind.model_fields]
)
scalars = st.booleans() | st.integers() | st.floats() | st.text() | st.dates() | st.just("1s")
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=5
)
tables = st.dictionaries(keys, values, max_size=3)
in_an_experiment = tables.map(lambda t: {"experiments": {"e": {"count_on": "selection"} | t}})


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(tables | in_an_experiment)
def test_any_table_is_a_configuration_or_bad_input(table):
    with contextlib.suppress(BadInput):
        assert isinstance(make_config(table), Config)


def test_only_an_input_of_requests_starts_at_the_end_unless_it_says_otherwise():
    def starts_at_end(kind, **start):
        inputs = [{"kind": kind, "topic": "events", **start}]
        return make_config({"inputs": inputs}).inputs[0].starts_at_end

    assert starts_at_end("request") and starts_at_end("reward", start="end")
    assert not starts_at_end("impression") and not starts_at_end("reward")
    assert not starts_at_end("request", start="beginning")
