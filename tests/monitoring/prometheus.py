"""Debian's Prometheus and promtool, and the files that Postroom ships for them."""

import json
from functools import partial
from pathlib import Path

import yaml

from postroom.dev import servers, sources

ROOT = Path(__file__).parents[2]
RULES_FILE = ROOT / "charts/postroom/files/alerts.yaml"
ALERTS = [rule for group in yaml.safe_load(RULES_FILE.read_text())["groups"] for rule in group["rules"]]
DASHBOARD = json.loads(RULES_FILE.with_name("dashboard.json").read_text())

PROMETHEUS = servers.Requirement(
    "prometheus",
    (2, 40),
    {"apt": partial(sources.from_apt, ["prometheus"])},
    "`sudo apt-get install prometheus` or `brew install prometheus`",
)


def program(name):
    """The path of `prometheus` or `promtool`, which are installed if they are missing."""
    return servers.install(PROMETHEUS, print).path.with_name(name)
