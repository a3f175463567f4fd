"""Stand in for a kubelet and kube-proxy: run one namespace's pods on a Host, and report on them to the API server.

Volumes, variables, service-account tokens and probes come from each pod as the real controllers made it.
NetworkPolicies, security contexts and resource limits are not enforced.
"""

import base64
import contextlib
import itertools
import random
import re
import shutil
import socket
import threading
from dataclasses import replace

from tests.deploy.compose import ENTRYPOINT
from tests.deploy.host import Container, answers, until

POLL_SECONDS = 0.5


class Node:
    def __init__(self, cluster, namespace, hosts):
        self.cluster, self.host, self.namespace = cluster, cluster.host, namespace
        self.volumes = self.host.folder / "volumes" / namespace
        self.logs = {}
        """What the last pod of each component printed before it ended."""
        self.restarts = []
        self.images = {}
        """The variables that make a container run another image's code."""
        self._hosts = hosts
        self._pods, self._containers, self._ready, self._listeners = {}, {}, {}, {}
        self._closing = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def close(self):
        self._closing.set()
        self._watcher.join()
        for _, gone, _ in self._pods.values():
            gone.set()
        for _, _, thread in self._pods.values():
            thread.join()
        for listener in self._listeners.values():
            listener.shutdown(socket.SHUT_RDWR)
            listener.close()

    def get(self, path):
        answer = self.cluster.api.get(f"/api/v1/namespaces/{self.namespace}/{path}")
        return None if answer.status_code == 404 else answer.raise_for_status().json()

    def secret(self, name):
        found = self.get(f"secrets/{name}") or {"data": {}}
        return {key: base64.b64decode(value).decode() for key, value in found["data"].items()}

    def service_address(self, name):
        return self.host.address(f"{name}.{self.namespace}.svc")

    def running(self, component):
        return [container for kind, container in list(self._containers.values()) if kind == component]

    def execute(self, component, *command):
        """`kubectl exec`. Returns what it printed."""
        status, printed = self.host.run(replace(self.running(component)[-1], name="exec", arguments=list(command)))
        assert status == 0, printed
        return printed

    def _watch(self):
        while not self._closing.wait(POLL_SECONDS):
            for service in self.get("services")["items"]:
                self._proxy(service)
            pods = {pod["metadata"]["uid"]: pod for pod in self.get("pods")["items"]}
            for uid, (_, gone, _) in self._pods.items():
                if uid not in pods or "deletionTimestamp" in pods[uid]["metadata"]:
                    gone.set()
            busy = {name for name, _, thread in self._pods.values() if thread.is_alive()}
            for uid, pod in pods.items():
                if uid not in self._pods and pod["metadata"]["name"] not in busy:
                    gone = threading.Event()
                    thread = threading.Thread(target=self._live, args=(pod, gone), daemon=True)
                    self._pods[uid] = (pod["metadata"]["name"], gone, thread)
                    thread.start()

    def _live(self, pod, gone):
        spec, name = pod["spec"], pod["metadata"]["name"]
        component = pod["metadata"]["labels"]["app.kubernetes.io/component"]
        volumes = {volume["name"]: self._volume(pod, volume) for volume in spec["volumes"]}
        for each in (*spec.get("initContainers", ()), *spec["containers"]):
            while True:
                container = self._container(pod, each, volumes)
                self._containers[name] = (component, container)
                process = self.host.start(container)
                self._tend(pod, each, process, gone)
                status = process.stop(spec["terminationGracePeriodSeconds"])
                del self._containers[name]
                self.logs[component] = process.log()
                if gone.is_set():
                    return
                if spec["restartPolicy"] == "Never" and status:
                    self._report(pod, "Failed", ready=False)
                    return
                if not status and (spec["restartPolicy"] == "Never" or each not in spec["containers"]):
                    break
                self.restarts.append(name)
                gone.wait(2)
        self._report(pod, "Succeeded", ready=False)

    def _tend(self, pod, container, process, gone):
        name, started, ready = pod["metadata"]["name"], False, None
        ports = {port["name"]: port["containerPort"] for port in container.get("ports", ())}

        def holds(kind):
            probe = container.get(f"{kind}Probe", {}).get("httpGet")
            return not probe or answers(f"http://{self.host.address(name)}:{ports[probe['port']]}{probe['path']}")

        while not gone.wait(POLL_SECONDS * (4 if ready and ports else 1)) and process.pid:
            started = started or (holds("startup") and holds("liveness"))
            if (now := started and holds("readiness") and container in pod["spec"]["containers"]) != ready:
                self._ready[name] = (pod["metadata"]["labels"], ports) if (ready := now) else None
                self._report(pod, "Running", ready=ready)
        self._ready[name] = None

    def _report(self, pod, phase, *, ready):
        status = {"phase": phase, "conditions": [{"type": "Ready", "status": str(ready)}]}
        self.cluster.api.patch(
            f"/api/v1/namespaces/{self.namespace}/pods/{pod['metadata']['name']}/status",
            json={"metadata": {"uid": pod["metadata"]["uid"]}, "status": status},
            headers={"Content-Type": "application/merge-patch+json"},
        )

    def _container(self, pod, spec, volumes):
        name = pod["metadata"]["name"]
        environment = {"KUBERNETES_SERVICE_HOST": self.cluster.address, "KUBERNETES_SERVICE_PORT": "6443"}
        environment |= self.images.get(spec["image"], {})
        for each in spec.get("env", ()):
            if field := each.get("valueFrom", {}).get("fieldRef"):
                environment[each["name"]] = pod["metadata"][field["fieldPath"].removeprefix("metadata.")]
            elif key := each.get("valueFrom", {}).get("secretKeyRef"):
                if key["key"] in (data := self.secret(key["name"])) or not key.get("optional"):
                    environment[each["name"]] = data[key["key"]]
            else:
                environment[each["name"]] = each.get("value", "")  # The API server leaves an empty one out.
        arguments = [*spec.get("command", ENTRYPOINT), *spec.get("args", ())]
        arguments = [re.sub(r"\$\((\w+)\)", lambda found: environment[found[1]], each) for each in arguments]
        # Only root may listen on port 80, so its proxy is on 10080.
        arguments = [re.sub(r"\.svc:80$", ".svc:10080", each) for each in arguments]
        mounts = {mount["mountPath"]: volumes[mount["name"]] for mount in spec["volumeMounts"]}
        address = self.host.address(name)
        return Container(name, spec["image"], arguments, address, environment, mounts, hosts=self._names())

    def _names(self):
        names = dict(self._hosts)
        for service in self.get("services")["items"]:
            names[f"{service['metadata']['name']}.{self.namespace}.svc"] = self.service_address(
                service["metadata"]["name"]
            )
        for each in self.cluster.api.get(f"/apis/apps/v1/namespaces/{self.namespace}/statefulsets").json()["items"]:
            domain = f"{each['spec']['serviceName']}.{self.namespace}.svc"
            for number in range(each["spec"]["replicas"] if domain in names else 0):
                pod = f"{each['metadata']['name']}-{number}"
                names[f"{pod}.{domain}"] = self.host.address(pod)
        return names

    def _volume(self, pod, volume):
        if claim := volume.get("persistentVolumeClaim"):
            self._bind(claim["claimName"])
        owner = claim["claimName"] if claim else f"{pod['metadata']['uid']}-{volume['name']}"
        folder = self.volumes / owner
        folder.mkdir(parents=True, exist_ok=True)
        for source in volume.get("projected", {}).get("sources", [volume]):
            for file, text in self._files(pod, source).items():
                (folder / file).write_text(text)
        return folder

    def _bind(self, claim):
        path = f"persistentvolumeclaims/{claim}"
        if until(lambda: self.get(path), claim)["status"]["phase"] != "Bound":  # A new claim gets an empty volume.
            shutil.rmtree(self.volumes / claim, ignore_errors=True)
            self.cluster.api.patch(
                f"/api/v1/namespaces/{self.namespace}/{path}/status",
                json={"status": {"phase": "Bound"}},
                headers={"Content-Type": "application/merge-patch+json"},
            ).raise_for_status()

    def _files(self, pod, source):
        if token := source.get("serviceAccountToken"):
            bound = {"apiVersion": "v1", "kind": "Pod", **{key: pod["metadata"][key] for key in ("name", "uid")}}
            request = {"expirationSeconds": token["expirationSeconds"], "boundObjectRef": bound}
            request["audiences"] = [token["audience"]] if "audience" in token else []
            path = f"/api/v1/namespaces/{self.namespace}/serviceaccounts/{pod['spec']['serviceAccountName']}/token"
            answer = self.cluster.api.post(path, json={"spec": request}).raise_for_status()
            return {token["path"]: answer.json()["status"]["token"]}
        if fields := source.get("downwardAPI"):
            return {each["path"]: pod["metadata"][each["fieldRef"]["fieldPath"][9:]] for each in fields["items"]}
        if not (named := source.get("secret") or source.get("configMap")):
            return {}
        data = self.secret(named["name"]) if "secret" in source else self.get(f"configmaps/{named['name']}")["data"]
        items = [each for each in named.get("items", ()) if each["key"] in data or not named.get("optional")]
        return {each["path"]: data[each["key"]] for each in items} if "items" in named else data

    def _proxy(self, service):
        name, spec = service["metadata"]["name"], service["spec"]
        if name in self._listeners or spec["clusterIP"] == "None":
            return
        (port,) = spec["ports"]
        listener = socket.create_server((self.service_address(name), 10080 if port["port"] == 80 else port["port"]))
        self._listeners[name] = listener

        def backends():
            ready = [(pod, *state) for pod, state in list(self._ready.items()) if state]
            chosen = [(pod, ports) for pod, labels, ports in ready if spec["selector"].items() <= labels.items()]
            return [(self.host.address(pod), ports[port["targetPort"]]) for pod, ports in chosen]

        def accept():
            with contextlib.suppress(OSError):
                while True:
                    client, _ = listener.accept()
                    try:
                        server = socket.create_connection(random.choice(backends()))
                    except (IndexError, OSError):
                        client.close()
                        continue
                    for ends in itertools.permutations((client, server)):
                        threading.Thread(target=_relay, args=ends, daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()


def _relay(source, sink):
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
    source.close()
