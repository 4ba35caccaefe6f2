"""Pods on a real kubelet, for the scenario kubernetes-pod. The tests play the sidecars' parts."""

import hashlib
import json
import os
import ssl
import sys
import time
import unittest
import urllib.error
import urllib.request
from pathlib import Path

from cluster import (SCRATCH, controllers, drivers, mounts_in, read_start, restart_server, shell,
                     start_controller, start_driver, text_of, tolerate_stalls)
from driver import MIB, CsiTest, await_true, mounted, new_key, raw

DEPLOY = Path(__file__).resolve().parents[2] / "csi/deploy"
KUBELET = SCRATCH / "nodes"
STORAGE = "/apis/storage.k8s.io/v1"
OBJECTS = "/api/v1/namespaces/default"
NODE = "/api/v1/nodes/node1"
HOST_NQN = "nqn.2026-12.local.nvmeofd:kubernetes:node1"

# It ends once the file "stop" exists, or at the first error.
WRITER = """set -e
n=0
while [ ! -e /data/stop ]; do
    echo $n >>/data/records
    /bin/busybox sync /data/records
    n=$((n + 1))
    /bin/busybox sleep 0.2
done
echo $n >/dev/termination-log
"""
READER = "/bin/busybox seq 0 $((COUNT - 1)) | /bin/busybox cmp - /data/records"
RAW_WRITER = "echo written | /bin/busybox dd of=/data conv=notrunc,fsync"


def api(method, path, body=None):
    """None if there is no such object."""
    kind = "merge-patch+json" if method == "PATCH" else "json"
    request = urllib.request.Request(
        f"https://127.0.0.1:6443{path}", body and json.dumps(body).encode(), method=method,
        headers={"Authorization": f"Bearer {text_of('token')}", "Content-Type": f"application/{kind}"})
    try:
        with urllib.request.urlopen(request, context=ssl.create_default_context(cafile="api.crt")) as reply:
            return json.load(reply)
    except urllib.error.HTTPError as error:
        if error.code == 404 and method == "GET":
            return None
        raise OSError(f"{method} {path}: {error.read().decode()}") from None


def api_is_ready():
    try:
        return api("GET", OBJECTS) and api("GET", "/apis/scheduling.k8s.io/v1/priorityclasses")["items"]
    except OSError:
        return False


def reach(what, condition, seconds=240):
    began = time.monotonic()
    value = await_true(condition, what, seconds, interval=1)
    print(f"{time.monotonic() - began:.0f} s for {what}", file=sys.stderr)
    return value


def record_events():
    with (SCRATCH / "events.log").open("w") as log:
        for event in api("GET", "/api/v1/events")["items"]:
            print(event["lastTimestamp"], event["reason"], event["message"], file=log)
        for pod in api("GET", f"{OBJECTS}/pods")["items"]:
            print(pod["status"], file=log)
        for file in SCRATCH.glob("pods/*/*/*.log"):
            print(file.read_text(), file=log)


def registered_drivers():
    node = api("GET", f"{STORAGE}/csinodes/node1")
    return node and node["spec"].get("drivers")


def state_of(pod):
    return api("GET", f"{OBJECTS}/pods/{pod}")["status"].get("containerStatuses", [{}])[0].get("state", {})


class Claim:
    """A volume, and the objects that the sidecars and the controller manager would make for it."""

    def __init__(self, controller, name, capability):
        self.controller, self.name, self.capability = controller, name, capability
        self.mode = "Block" if "block" in capability else "Filesystem"
        self.url = f"{OBJECTS}/persistentvolumeclaims/{name}"
        self.id = controller.CreateVolume(
            name=name, volume_capabilities=[capability], capacity_range={"required_bytes": 32 * MIB},
            parameters={"pool": "pool"}).volume.volume_id
        self.bind({"storage": "32Mi"})
        self.attach({"dhchap_key": new_key()})

    def bind(self, size):
        metadata, terms = {"name": self.name}, {"accessModes": ["ReadWriteOnce"], "volumeMode": self.mode}
        claim = api("POST", f"{OBJECTS}/persistentvolumeclaims", {"metadata": metadata, "spec": {
            **terms, "resources": {"requests": size}, "volumeName": self.name}})
        reference = {"namespace": "default", "name": self.name}
        api("POST", "/api/v1/persistentvolumes", {"metadata": metadata, "spec": {
            **terms, "capacity": size, "claimRef": {**reference, "uid": claim["metadata"]["uid"]},
            "csi": {"driver": "nvmeofd", "volumeHandle": self.id, "nodeStageSecretRef": reference}}})
        api("PATCH", f"{self.url}/status", {"status": {"phase": "Bound", "capacity": size}})

    def attach(self, secrets):
        api("POST", f"{OBJECTS}/secrets", {"metadata": {"name": self.name}, "stringData": secrets})
        context = self.controller.ControllerPublishVolume(
            volume_id=self.id, node_id=HOST_NQN, volume_capability=self.capability,
            secrets=secrets).publish_context
        # Kubelet finds it by this name.
        name = "csi-" + hashlib.sha256(f"{self.id}nvmeofdnode1".encode()).hexdigest()
        api("POST", f"{STORAGE}/volumeattachments", {"metadata": {"name": name}, "spec": {
            "attacher": "nvmeofd", "nodeName": "node1", "source": {"persistentVolumeName": self.name}}})
        api("PATCH", f"{STORAGE}/volumeattachments/{name}/status",
            {"status": {"attached": True, "attachmentMetadata": dict(context)}})
        api("PATCH", f"{NODE}/status", {"status": {"volumesAttached": [
            {"name": f"kubernetes.io/csi/nvmeofd^{self.id}", "devicePath": ""}]}})

    def expand(self, mebibytes, pod):
        """Returns once kubelet reports the size."""
        size = {"storage": f"{mebibytes}Mi"}
        self.controller.ControllerExpandVolume(
            volume_id=self.id, capacity_range={"required_bytes": mebibytes * MIB})
        api("PATCH", f"/api/v1/persistentvolumes/{self.name}", {"spec": {"capacity": size}})
        api("PATCH", f"{self.url}/status", {"status": {
            "allocatedResources": size, "allocatedResourceStatuses": {"storage": "NodeResizePending"}}})
        # Otherwise kubelet looks at the pod's volumes only once a minute.
        api("PATCH", f"{OBJECTS}/pods/{pod}", {"metadata": {"annotations": size}})
        reach("kubelet to expand", lambda: api("GET", self.url)["status"]["capacity"] == size)

    def delete(self):
        reach("the volume to be reported unused", lambda: not api("GET", NODE)["status"].get("volumesInUse"))
        self.controller.ControllerUnpublishVolume(volume_id=self.id, node_id=HOST_NQN)
        self.controller.DeleteVolume(volume_id=self.id)

    def start_pod(self, name, script):
        """The volume is /data. A filesystem's user can write only because kubelet gives it to the group."""
        use = {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}
        user = {"runAsUser": 1000, "fsGroup": 1000}
        if self.mode == "Block":
            use, user = {"volumeDevices": [{"name": "data", "devicePath": "/data"}]}, {}
        api("POST", f"{OBJECTS}/pods", {"metadata": {"name": name}, "spec": {
            "nodeName": "node1", "hostNetwork": True, "restartPolicy": "Never", "enableServiceLinks": False,
            "dnsPolicy": "Default", "terminationGracePeriodSeconds": 1, "securityContext": user,
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": self.name}}],
            "containers": [{"name": name, "image": "localhost/busybox:lab", "imagePullPolicy": "Never",
                            "command": ["/bin/sh", "-c", script.replace("$", "$$")], **use}]}})
        await_true(lambda: controllers(self.id), "kubelet to stage", 240, interval=0.2)
        tolerate_stalls(self.id)


class Kubelet(CsiTest):
    @classmethod
    def setUpClass(cls):
        cls.addClassCleanup(drivers.close)
        cls.controller = start_controller()
        cls.node = start_driver("node", f"--host-nqn={HOST_NQN}",
                                f"--registration-socket={KUBELET}/plugins_registry/nvmeofd.sock",
                                socket=KUBELET / "plugins/nvmeofd/csi.sock")
        reach("the API server", api_is_ready, 400)
        cls.addClassCleanup(record_events)
        shell("spawn_kubelet")
        shell(f"kubectl apply --validate=strict -f {DEPLOY}/driver.yaml")
        cls.registered = reach("the registration", registered_drivers)

    def finish_pod(self, name, claim):
        """Returns its last message, once kubelet has deleted it and released the volume."""
        ending = reach(f"the end of the {name}", lambda: state_of(name).get("terminated"))
        self.assertEqual(ending["exitCode"], 0, ending)
        api("DELETE", f"{OBJECTS}/pods/{name}")
        reach("kubelet to unstage", lambda: not controllers(claim.id))
        self.assertEqual([path for path in mounts_in(KUBELET) if "csi" in str(path.relative_to(KUBELET))], [])
        return ending.get("message")

    def test_the_driver_has_registered_itself(self):
        self.assertEqual([(each["name"], each["nodeID"]) for each in self.registered],
                         [("nvmeofd", HOST_NQN)])

    def test_the_api_server_accepts_the_manifests(self):
        """The snapshot class needs a CRD that the cluster lacks."""
        files = [each for each in DEPLOY.glob("*.yaml")
                 if each.stem not in ("kustomization", "snapshot-class")]
        self.assertGreater(len(files), 1)
        shell("kubectl apply --dry-run=server --validate=strict" + "".join(f" -f {each}" for each in files))

    def test_a_pod_writes_a_raw_block_volume(self):
        claim = Claim(self.controller, "block", raw("SINGLE_NODE_MULTI_WRITER"))
        claim.start_pod("raw-writer", RAW_WRITER)
        self.finish_pod("raw-writer", claim)
        self.assertEqual(read_start(next(SCRATCH.glob("pool/nvmeofd.block.*.img")), 8), b"written\n")
        claim.delete()

    def test_a_pod_writes_while_the_server_restarts_and_the_volume_grows(self):
        claim = Claim(self.controller, "data", mounted("ext4", "SINGLE_NODE_MULTI_WRITER"))
        claim.start_pod("writer", WRITER)
        records = reach("the first record",
                        lambda: next(KUBELET.glob("pods/*/volumes/*/data/mount/records"), None))

        def count():
            return len(records.read_text().splitlines())

        def await_records(when):
            goal = count() + 10
            reach(f"ten records {when}", lambda: count() >= goal, 120)

        await_records("at first")
        restart_server(claim.id)
        await_records("after SIGKILL")
        restart_server(claim.id, "stop_daemon")
        self.node.restart()
        await_records("after a restart of server and driver")
        claim.expand(96, "writer")
        self.assertGreater(os.statvfs(records).f_blocks * 4096, 80 * MIB)
        records.with_name("stop").touch()
        written = int(self.finish_pod("writer", claim))
        self.assertGreaterEqual(written, 30)

        # Through a new connection and mount, so nothing comes from the node's cache.
        claim.start_pod("reader", f"COUNT={written}; {READER}")
        self.finish_pod("reader", claim)
        claim.delete()
        self.assertEqual(list(SCRATCH.glob("pool/nvmeofd.data.*")), [])
        shell(f"note '{written} records were written and read back'")


if __name__ == "__main__":
    unittest.main(verbosity=2)
