"""A pod on a real kubelet, for the scenario kubernetes-pod. The test plays provisioner and attacher."""

import base64
import hashlib
import json
import ssl
import sys
import time
import unittest
import urllib.error
import urllib.request
from pathlib import Path

from cluster import (SCRATCH, controllers, drivers, mounts_in, restart_server, shell, start_controller,
                     start_driver, text_of, tolerate_stalls)
from driver import MIB, CsiTest, await_true, mounted, new_key

DEPLOY = Path(__file__).resolve().parents[2] / "csi/deploy"
KUBELET = SCRATCH / "nodes"
STORAGE = "/apis/storage.k8s.io/v1"
OBJECTS = "/api/v1/namespaces/default"
NODE = "/api/v1/nodes/node1"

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


def bind_claim(volume, secrets):
    """What the provisioner and the controller manager would create."""
    api("POST", f"{OBJECTS}/secrets", {
        "metadata": {"name": "keys"},
        "data": {name: base64.b64encode(key.encode()).decode() for name, key in secrets.items()}})
    size = {"storage": str(volume.capacity_bytes)}
    claim = api("POST", f"{OBJECTS}/persistentvolumeclaims", {
        "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": size}, "volumeName": "data"}})
    api("POST", "/api/v1/persistentvolumes", {"metadata": {"name": "data"}, "spec": {
        "accessModes": ["ReadWriteOnce"], "capacity": size,
        "claimRef": {"namespace": "default", "name": "data", "uid": claim["metadata"]["uid"]},
        "csi": {"driver": "nvmeofd", "volumeHandle": volume.volume_id, "fsType": "ext4",
                "nodeStageSecretRef": {"namespace": "default", "name": "keys"}}}})
    api("PATCH", f"{OBJECTS}/persistentvolumeclaims/data/status",
        {"status": {"phase": "Bound", "capacity": size}})


def report_attachment(volume, context):
    """What the attacher and the controller manager would record. Kubelet finds it by this name."""
    name = "csi-" + hashlib.sha256(f"{volume.volume_id}nvmeofdnode1".encode()).hexdigest()
    api("POST", f"{STORAGE}/volumeattachments", {"metadata": {"name": name}, "spec": {
        "attacher": "nvmeofd", "nodeName": "node1", "source": {"persistentVolumeName": "data"}}})
    api("PATCH", f"{STORAGE}/volumeattachments/{name}/status",
        {"status": {"attached": True, "attachmentMetadata": dict(context)}})
    api("PATCH", f"{NODE}/status", {"status": {"volumesAttached": [
        {"name": f"kubernetes.io/csi/nvmeofd^{volume.volume_id}", "devicePath": ""}]}})


def create_pod(name, script):
    """It runs as a user who can write only because kubelet gives the volume to its group."""
    api("POST", f"{OBJECTS}/pods", {"metadata": {"name": name}, "spec": {
        "nodeName": "node1", "hostNetwork": True, "restartPolicy": "Never", "enableServiceLinks": False,
        "dnsPolicy": "Default", "terminationGracePeriodSeconds": 1,
        "securityContext": {"runAsUser": 1000, "fsGroup": 1000},
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
        "containers": [{"name": name, "image": "localhost/busybox:lab", "imagePullPolicy": "Never",
                        "command": ["/bin/sh", "-c", script.replace("$", "$$")],
                        "volumeMounts": [{"name": "data", "mountPath": "/data"}]}]}})


def registered_drivers():
    node = api("GET", f"{STORAGE}/csinodes/node1")
    return node and node["spec"].get("drivers")


def state_of(pod):
    return api("GET", f"{OBJECTS}/pods/{pod}")["status"].get("containerStatuses", [{}])[0].get("state", {})


class Kubelet(CsiTest):
    def apply_manifests(self):
        """The snapshot class needs a CRD that the cluster lacks."""
        files = [each for each in DEPLOY.glob("*.yaml")
                 if each.stem not in ("kustomization", "snapshot-class")]
        self.assertGreater(len(files), 1)
        shell(f"kubectl apply --validate=strict -f {DEPLOY}/driver.yaml")
        shell("kubectl apply --dry-run=server --validate=strict" + "".join(f" -f {each}" for each in files))

    def finish_pod(self, name, volume):
        """Returns its last message, once kubelet has deleted it and released the volume."""
        ending = reach(f"the end of the {name}", lambda: state_of(name).get("terminated"))
        self.assertEqual(ending["exitCode"], 0, ending)
        api("DELETE", f"{OBJECTS}/pods/{name}")
        reach("kubelet to unstage", lambda: not controllers(volume.volume_id))
        self.assertEqual([path for path, options in mounts_in(KUBELET).items() if "ext4" in options], [])
        return ending.get("message")

    def test_a_pod_writes_while_the_server_restarts(self):
        self.addCleanup(drivers.close)
        controller = start_controller()
        node = start_driver("node", "--host-nqn=nqn.2026-12.local.nvmeofd:kubernetes:node1",
                            f"--registration-socket={KUBELET}/plugins_registry/nvmeofd.sock",
                            socket=KUBELET / "plugins/nvmeofd/csi.sock")
        reach("the API server", api_is_ready, 400)
        self.addCleanup(record_events)
        shell("spawn_kubelet")
        self.apply_manifests()
        (registered,) = reach("the registration", registered_drivers)
        self.assertEqual((registered["name"], registered["nodeID"]), ("nvmeofd", node.NodeGetInfo().node_id))

        capability, secrets = mounted("ext4", "SINGLE_NODE_MULTI_WRITER"), {"dhchap_key": new_key()}
        volume = controller.CreateVolume(
            name="data", volume_capabilities=[capability], capacity_range={"required_bytes": 32 * MIB},
            parameters={"pool": "pool"}).volume
        bind_claim(volume, secrets)
        report_attachment(volume, controller.ControllerPublishVolume(
            volume_id=volume.volume_id, node_id=registered["nodeID"], volume_capability=capability,
            secrets=secrets).publish_context)
        create_pod("writer", WRITER)
        reach("kubelet to stage", lambda: controllers(volume.volume_id))
        tolerate_stalls(volume.volume_id)
        records = reach("the first record",
                        lambda: next(KUBELET.glob("pods/*/volumes/*/data/mount/records"), None))

        def count():
            return len(records.read_text().splitlines())

        def await_records(when):
            goal = count() + 10
            reach(f"ten records {when}", lambda: count() >= goal, 120)

        await_records("at first")
        restart_server(volume.volume_id)
        await_records("after SIGKILL")
        restart_server(volume.volume_id, "stop_daemon")
        node.restart()
        await_records("after a restart of server and driver")
        records.with_name("stop").touch()
        written = int(self.finish_pod("writer", volume))
        self.assertGreaterEqual(written, 30)

        # Through a new connection and mount, so nothing comes from the node's cache.
        create_pod("reader", f"COUNT={written}; {READER}")
        self.finish_pod("reader", volume)
        reach("kubelet to report the volume unused",
              lambda: not api("GET", NODE)["status"].get("volumesInUse"))
        controller.ControllerUnpublishVolume(volume_id=volume.volume_id, node_id=registered["nodeID"])
        controller.DeleteVolume(volume_id=volume.volume_id)
        self.assertEqual(list((SCRATCH / "pool").glob("*.img")), [])
        for call in ("NodeStageVolume", "NodePublishVolume", "NodeUnpublishVolume", "NodeUnstageVolume"):
            self.assertGreaterEqual(node.log.read_text().count(f'{call} "pool/data": done'), 2, call)
        shell(f"note '{written} records were written and read back'")


if __name__ == "__main__":
    unittest.main(verbosity=2)
