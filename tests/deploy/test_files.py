"""Each deployment file passes its own tool's validator, and agrees with the service."""

import json
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from deploy.grafana import generate as grafana
from deploy.prometheus import generate as prometheus
from upperhand import local
from upperhand.config import load_config

DEPLOY = Path(__file__).parents[2] / "deploy"
SCRIPTS = Path(sys.executable).parent
UNIT = DEPLOY / "systemd/upperhand@.service"
SECRETS = {"UPPERHAND_HTTP__TOKEN": "token", "GRAFANA_PASSWORD": "password"}


def compose_config(environment):
    command = [local.program("docker-compose"), "config", "--format=json"]
    return subprocess.run(command, cwd=DEPLOY, env=environment, capture_output=True, text=True)


def test_hadolint_accepts_the_dockerfile():
    subprocess.run([SCRIPTS / "hadolint", DEPLOY / "Dockerfile"], check=True)


def test_compose_accepts_its_file_which_mounts_what_exists_and_listens_on_loopback():
    result = compose_config(SECRETS)
    assert result.returncode == 0, result.stderr
    services = json.loads(result.stdout)["services"].values()
    mounts = [mount for service in services for mount in service["volumes"]]
    assert all(Path(mount["source"]).exists() for mount in mounts if mount["type"] == "bind")
    ports = [port for service in services for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


@pytest.mark.parametrize("secret", SECRETS)
def test_compose_has_no_default_secret(secret):
    result = compose_config(SECRETS | {secret: ""})
    assert result.returncode and secret in result.stderr


@pytest.mark.parametrize("version", ["1.30", "1.37"])
def test_the_manifests_fit_the_kubernetes_schemas(version):
    folder = DEPLOY / "kubernetes"
    files = yaml.safe_load((folder / "kustomization.yaml").read_text())["resources"]
    resources = [each for file in files for each in yaml.safe_load_all((folder / file).read_text())]
    assert len(resources) == 4
    for resource in resources:
        kubernetes_validate.validate(resource, version, strict=True)


def test_a_stopping_selector_answers_until_the_service_has_dropped_it():
    deployment = next(yaml.safe_load_all((DEPLOY / "kubernetes/selector.yaml").read_text()))
    pod = deployment["spec"]["template"]["spec"]
    wait = pod["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert 5 <= wait <= pod["terminationGracePeriodSeconds"] - 10


def test_systemd_accepts_the_unit(systemd_analyze, tmp_path):
    unit = tmp_path / "upperhand@selector.service"
    unit.write_text(UNIT.read_text().replace("/opt/upperhand/bin", str(SCRIPTS)))
    # An unknown key is only a warning.
    assert unit.name not in systemd_analyze("verify", unit).stderr


def test_systemd_rates_the_units_exposure_at_most_1_5_of_10(systemd_analyze):
    systemd_analyze("security", "--offline=true", "--threshold=15", UNIT)


def test_promtool_accepts_the_scrape_configuration_and_its_rules(promtool):
    promtool("check", "config", DEPLOY / "prometheus/prometheus.yml")


@pytest.mark.parametrize("file", ["upperhand.toml", "kubernetes/upperhand.toml"])
def test_the_service_accepts_the_configuration(file):
    assert "banner" in load_config(DEPLOY / file).experiments


@pytest.mark.parametrize("generator", [grafana, prometheus], ids=["grafana", "prometheus"])
def test_generated_files_are_current(generator):
    for path, text in generator.files().items():
        assert path.read_text() == text, f"{path.name} is out of date: run `make generate`"


def test_secrets_are_read_from_a_folder_as_kubernetes_mounts_it(tmp_path, monkeypatch):
    (tmp_path / "..2026_01_01").mkdir()
    (tmp_path / "..data").symlink_to("..2026_01_01")
    for name in "upperhand_http__token", "upperhand_client.key":
        (tmp_path / "..data" / name).write_text("secret\n")
        (tmp_path / name).symlink_to(f"..data/{name}")
    monkeypatch.setenv("UPPERHAND_SECRETS_DIR", str(tmp_path))
    config = load_config(DEPLOY / "kubernetes/upperhand.toml")
    assert config.http.token.get_secret_value() == "secret"
