"""Render the chart."""

import json

import yaml

from tests.deploy.tools import CHART, run, tool

FLEET = {
    "acme": {
        "mailboxes": {"support": {"address": "support@acme.test", "send_to": ["partner.test"]}},
        "agents": {"helper": {"mailboxes": {"support": ["read", "write"]}}},
    },
    "partner": {
        "mailboxes": {"ada": {"address": "ada@partner.test", "send_to": ["acme.test"], "unmetered": ["acme.test"]}},
        "agents": {"ada": {"mailboxes": {"ada": ["read", "write"]}}},
    },
}
EVERYTHING = {
    "fleet": {"tenants": FLEET, "prune": True, "allowRemove": True},
    "image": {"digest": "sha256:" + "0" * 64},
    "imagePullSecrets": [{"name": "pull"}],
    "vault": {"address": "https://vault.acme.test", "namespace": "mail", "caSecret": "ca", "audience": "vault"},
    "mail": {"caSecret": "ca"},
    "nats": {
        "tls": {"enabled": True, "certificateSecret": "nats-tls", "caSecret": "ca"},
        "encryption": True,
        "persistence": {"storageClass": "fast", "size": "2Ti"},
        "service": {"annotations": {"a": "b"}},
    },
    "streams": {"storageMB": 2_000_000},
    "worker": {"autoscaling": {"enabled": True}, "maxUnavailable": "25%", "extraEnv": [{"name": "TZ", "value": "UTC"}]},
    "ingress": {"enabled": True, "host": "postroom.acme.test", "tlsSecret": "web", "className": "nginx"},
    "mailroom": {"enabled": True, "existingSecret": "mailroom", "rules": "rules: []\n"},
    "networkPolicy": {"gatewayFrom": [{"ipBlock": {"cidr": "10.0.0.0/8"}}], "model": {"ports": [11434]}},
    "monitoring": {name: {"enabled": True} for name in ("podMonitor", "prometheusRule", "dashboard")},
    "test": {"mailFrom": "acme.helper", "mailTo": "partner.ada"},
    "backup": {"enabled": True},
    "jobs": {"nodeSelector": {"pool": "jobs"}, "serviceAccount": {"annotations": {"role": "jobs"}}},
    "commonLabels": {"cost-centre": "42", "app.kubernetes.io/name": "other"},
    "podLabels": {"team": "mail"},
    "podAnnotations": {"note": "1"},
    "priorityClassName": "mail",
    "nodeSelector": {"pool": "mail"},
    "tolerations": [{"key": "mail", "operator": "Exists"}],
}
EXISTING_NATS = {
    "nats": {"enabled": False, "url": "tls://a.acme.test:4222,tls://b.acme.test:4222"},
    "credentials": {"existingSecret": "mine"},
    "fleet": {"tenants": FLEET},
    "spreadOver": [],
}


def template(values=None, release="postroom", namespace="mail", check=True):
    arguments = ["template", release, CHART, f"--namespace={namespace}", "--values=-"]
    return run(tool("helm"), *arguments, input=json.dumps(values or {}), check=check)


def render(values=None, release="postroom"):
    """Every object, by kind and name."""
    found = [each for each in yaml.load_all(template(values, release).stdout, yaml.CSafeLoader) if each]
    objects = {(each["kind"], each["metadata"]["name"]): each for each in found}
    assert len(objects) == len(found)
    return objects


def pods(objects):
    """Every pod or pod template, by its component."""
    objects = {
        name: each.get("spec", {}).get("jobTemplate", each) | {"kind": each["kind"]} for name, each in objects.items()
    }
    templates = [each if each["kind"] == "Pod" else each.get("spec", {}).get("template") for each in objects.values()]
    return {each["metadata"]["labels"]["app.kubernetes.io/component"]: each for each in templates if each}
