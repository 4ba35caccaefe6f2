"""The calls that need no kernel host, against a real server on loopback. $bin has the programs."""

import contextlib
import os
import signal
import stat
import subprocess
import time
import unittest

from driver import (MIB, Client, CsiTest, Driver, await_true, capabilities_in, mounted, new_key, new_tls_key,
                    raw)
from server import Server  # type: ignore[import]

BINARIES = os.environ["bin"]
NODE, OTHER_NODE = "nqn.2026-12.io.example:node1", "nqn.2026-12.io.example:node2"
LONGEST_POOL = "p" * 32
UNKNOWN_IDS = ("files/none", "not an id", "files/../x")


def of_snapshot(snapshot_id):
    return {"snapshot": {"snapshot_id": snapshot_id}}


def of_volume(volume_id):
    return {"volume": {"volume_id": volume_id}}


def creation(name="a", size=4 * MIB, limit=0, source=None, capability=mounted(), **parameters):
    return {"name": name, "capacity_range": {"required_bytes": size, "limit_bytes": limit},
            "volume_capabilities": [capability], "parameters": {"pool": "files", **parameters},
            "volume_content_source": source}


def publication(node=NODE, capability=mounted(), **fields):
    return {"volume_id": "files/a", "node_id": node, "volume_capability": capability, **fields}


class DriverTest(CsiTest):
    def setUp(self):
        self.server = Server(self, BINARIES, ("files", LONGEST_POOL, "foreign"),
                             {"kubernetes": ["files", LONGEST_POOL]}).start()
        self.driver = self.start_driver("both", f"--host-nqn={NODE}", *self.controller_options())

    def controller_options(self):
        return f"--server={self.server.url}", f"--certificates={self.server.client_folder('kubernetes')}"

    def start_driver(self, name, *options):
        log = self.server.folder / f"{name}.log"
        self.addCleanup(lambda: self.assertNotRegex(log.read_text(), "Sanitizer|runtime error"))
        return self.enterContext(Driver(BINARIES, self.server.folder / name / "csi.sock", log, *options))

    def create(self, *arguments, **settings):
        return self.driver.CreateVolume(**creation(*arguments, **settings)).volume

    def publish(self, *arguments, **fields):
        return dict(self.driver.ControllerPublishVolume(**publication(*arguments, **fields)).publish_context)

    def unpublish(self, node=NODE, volume_id="files/a"):
        self.driver.ControllerUnpublishVolume(volume_id=volume_id, node_id=node)

    def expand(self, size, limit=0, volume_id="files/a"):
        return self.driver.ControllerExpandVolume(
            volume_id=volume_id, capacity_range={"required_bytes": size, "limit_bytes": limit})

    def snapshot(self, name="s", source="files/a"):
        return self.driver.CreateSnapshot(name=name, source_volume_id=source).snapshot

    def volumes(self):
        """Maps each id to the nodes that it is published to."""
        return {each.volume.volume_id: sorted(each.status.published_node_ids)
                for each in self.driver.ListVolumes().entries}

    def snapshots(self, **fields):
        return [each.snapshot.snapshot_id for each in self.driver.ListSnapshots(**fields).entries]

    def start_of(self, volume_id, mode="rb"):
        return self.enterContext(open(self.server.volumes()[volume_id]["path"], mode, buffering=0))


class Program(DriverTest):
    def test_identity_and_capabilities(self):
        info = self.driver.GetPluginInfo()
        version = subprocess.check_output([f"{BINARIES}/nvmeofd-csi", "--version"], text=True)
        self.assertEqual(f"{info.name}-csi {info.vendor_version}\n", version)
        self.assertTrue(self.driver.Probe().ready.value)
        service, expansion = self.driver.GetPluginCapabilities().capabilities
        self.assertEqual(service.service.type, service.service.CONTROLLER_SERVICE)
        self.assertEqual(expansion.volume_expansion.type, expansion.volume_expansion.ONLINE)
        self.assertEqual(capabilities_in(self.driver.ControllerGetCapabilities()), {
            "CREATE_DELETE_VOLUME", "PUBLISH_UNPUBLISH_VOLUME", "LIST_VOLUMES", "GET_CAPACITY",
            "CREATE_DELETE_SNAPSHOT", "LIST_SNAPSHOTS", "PUBLISH_READONLY", "EXPAND_VOLUME",
            "CLONE_VOLUME", "LIST_VOLUMES_PUBLISHED_NODES", "SINGLE_NODE_MULTI_WRITER"})
        self.assertEqual(capabilities_in(self.driver.NodeGetCapabilities()), {
            "STAGE_UNSTAGE_VOLUME", "GET_VOLUME_STATS", "EXPAND_VOLUME", "SINGLE_NODE_MULTI_WRITER"})
        self.assertEqual(self.driver.NodeGetInfo().node_id, NODE)

    def test_a_node_registers_itself_and_is_no_controller(self):
        socket = self.server.folder / "registry/other.sock"
        node = self.start_driver("node", f"--host-nqn={NODE}", "--name=other",
                                 f"--registration-socket={socket}")
        registration = Client(BINARIES, socket).connect()
        self.addCleanup(registration.channel.close)
        info = registration.GetInfo()
        self.assertEqual((info.type, info.name, info.endpoint, info.supported_versions),
                         ("CSIPlugin", "other", str(node.socket), ["1.0.0"]))
        registration.NotifyRegistrationStatus(error="it is too late")
        self.assertIn("it is too late", node.log.read_text())
        self.refused("UNIMPLEMENTED", node.ListVolumes)
        self.assertEqual(stat.S_IMODE(node.socket.stat().st_mode) & 0o077, 0)
        registration.channel.close()
        self.assertEqual(node.stop(), 0)
        self.assertFalse(socket.exists())

    def test_bad_options_are_explained(self):
        endpoint = f"--endpoint=unix://{self.server.folder}/unused.sock"
        for options, status, text in (
                ([endpoint], 64, "give --server"),
                (["--endpoint=csi.sock", f"--host-nqn={NODE}"], 64, "expected a socket"),
                ([endpoint, "--host-nqn=node1"], 64, "--host-nqn"),
                ([endpoint, f"--host-nqn={NODE},tls"], 64, "comma"),
                ([endpoint, f"--host-nqn={NODE:x<215}"], 64, "214 bytes"),
                ([endpoint, f"--server={self.server.url}", f"--certificates={self.server.folder}"],
                 1, ".crt")):
            self.assertIn(text, self.server.run([f"{BINARIES}/nvmeofd-csi", *options], status))

    def test_a_missing_field_is_an_invalid_argument(self):
        driver, volume, path = self.driver, self.create().volume_id, str(self.server.folder / "path")
        size = {"required_bytes": 8 * MIB}
        self.needs_each_field(driver.CreateVolume, name="b", volume_capabilities=[raw()],
                              parameters={"pool": "files"})
        self.needs_each_field(driver.DeleteVolume, volume_id=volume)
        self.needs_each_field(driver.ControllerPublishVolume, **publication())
        self.needs_each_field(driver.ControllerUnpublishVolume, volume_id=volume)
        self.needs_each_field(driver.ControllerExpandVolume, volume_id=volume, capacity_range=size)
        self.needs_each_field(driver.ValidateVolumeCapabilities, volume_id=volume,
                              volume_capabilities=[raw()])
        self.needs_each_field(driver.CreateSnapshot, name="s", source_volume_id=volume)
        self.needs_each_field(driver.DeleteSnapshot, snapshot_id="files/a@s")
        for capability in ({"block": {}}, {"access_mode": {"mode": "SINGLE_NODE_WRITER"}}):
            self.refused("INVALID_ARGUMENT", self.create, "b", capability=capability)
        for source in (of_volume(""), of_snapshot("")):
            self.refused("INVALID_ARGUMENT", self.create, "b", source=source)

        self.needs_each_field(driver.NodeStageVolume, volume_id=volume, staging_target_path=path,
                              volume_capability=raw(), publish_context=self.publish())
        self.needs_each_field(driver.NodeUnstageVolume, volume_id=volume, staging_target_path=path)
        self.needs_each_field(driver.NodePublishVolume, volume_id=volume, target_path=path,
                              volume_capability=raw())
        self.needs_each_field(driver.NodeUnpublishVolume, volume_id=volume, target_path=path)
        self.needs_each_field(driver.NodeGetVolumeStats, volume_id=volume, volume_path=path)
        self.needs_each_field(driver.NodeExpandVolume, volume_id=volume, volume_path=path)
        self.refused("FAILED_PRECONDITION", driver.NodePublishVolume, volume_id=volume, target_path=path,
                     volume_capability=raw(), saying="staging_target_path")

    def test_a_node_refuses_a_malformed_context_or_path(self):
        self.create()
        context, path = self.publish(), str(self.server.folder / "path")
        request = {"volume_id": "files/a", "staging_target_path": path, "volume_capability": raw(),
                   "publish_context": context}
        for key in ("subsystem_suffix", "uuid", "publication", "path0"):
            self.refused("INVALID_ARGUMENT", self.driver.NodeStageVolume, saying=key,
                         **request | {"publish_context": context | {key: context[key] + ",x"}})
        self.refused("INVALID_ARGUMENT", self.driver.NodeStageVolume,
                     **request | {"staging_target_path": "a"})
        self.refused("NOT_FOUND", self.driver.NodeStageVolume, **request | {"volume_id": "not an id"})
        for call in (self.driver.NodeGetVolumeStats, self.driver.NodeExpandVolume):
            for place in (path, "relative"):
                self.refused("NOT_FOUND", call, volume_id="files/a", volume_path=place)


class Volumes(DriverTest):
    def test_a_compatible_repeat_gives_the_same_volume(self):
        first = self.create(size=8 * MIB, transport="tcp")
        self.assertEqual((first.volume_id, first.capacity_bytes, dict(first.volume_context)),
                         ("files/a", 8 * MIB, {"transport": "tcp"}))
        for changes in ({}, {"size": MIB}, {"size": 0}, {"size": 0, "limit": 64 * MIB}, {"capability": raw()},
                        {"csi.storage.k8s.io/pvc/name": "claim"}):
            self.assertEqual(self.create(**{"size": 8 * MIB, "transport": "tcp", **changes}), first)
        self.assertEqual(list(self.server.volumes()), ["files/a"])

    def test_an_incompatible_repeat_already_exists(self):
        self.create(size=8 * MIB, block_size="512")
        self.create("b")
        for changes in ({"size": 16 * MIB}, {"limit": 4 * MIB}, {"size": 0, "limit": 4 * MIB},
                        {"pool": LONGEST_POOL}, {"transport": "tcp"}, {"block_size": "4096"},
                        {"source": of_volume("files/b")}, {"capability": mounted("xfs")}):
            with self.subTest(changes):
                self.refused("ALREADY_EXISTS", self.create, **changes)

    def test_a_size_is_rounded_up_within_its_limit(self):
        self.assertIn(self.create("odd", 5_000_001).capacity_bytes, range(5_000_001, 6 * MIB))
        self.assertEqual(self.create("limited", 0, 9 * MIB).capacity_bytes, 8 * MIB)
        for size, limit in ((8 * MIB, 4 * MIB), (5_000_001, 5_000_002), ((1 << 63) - 1, 0), (0, 1)):
            self.refused("OUT_OF_RANGE", self.create, size=size, limit=limit)
        self.refused("OUT_OF_RANGE", self.create, limit=8 * MIB, capability=mounted("xfs"))
        self.refused("INVALID_ARGUMENT", self.create, size=-1)

    def test_the_default_size_and_the_least_for_xfs(self):
        self.assertEqual(self.create("default", 0).capacity_bytes, 1024 * MIB)
        self.assertEqual(self.create("xfs", capability=mounted("xfs")).capacity_bytes, 300 * MIB)

    def test_a_bad_parameter_or_capability_is_an_invalid_argument(self):
        self.refused("INVALID_ARGUMENT", self.create, transprot="tcp", saying='did you mean "transport"')
        for changes in ({"pool": "none"}, {"pool": "foreign"}, {"pool": "a/b"}, {"transport": "fc"},
                        {"block_size": "1000"}, {"capability": mounted("btrfs")},
                        {"capability": mounted(mode="MULTI_NODE_MULTI_WRITER")},
                        {"capability": raw("MULTI_NODE_SINGLE_WRITER")}):
            with self.subTest(changes):
                self.refused("INVALID_ARGUMENT", self.create, **changes)
        self.refused("INVALID_ARGUMENT", self.driver.CreateVolume, **creation(),
                     mutable_parameters={"a": "b"})
        self.assertEqual(self.server.volumes(), {})

    def test_any_name_gives_its_own_id_within_128_bytes(self):
        names = ["x" * 47, "x" * 48, "x" * 128, "X" * 128, "é" * 64, "../a b/@c\n", "-rf", "a,tls", "dhhc-1"]
        ids = [self.create(name, pool=LONGEST_POOL).volume_id for name in names]
        # The digest of another name is a name too.
        ids.append(self.create(ids[1].split("/")[1], pool=LONGEST_POOL).volume_id)
        self.assertEqual([self.create(name, pool=LONGEST_POOL).volume_id for name in names], ids[:-1])
        ids += [self.snapshot(name, ids[0]).snapshot_id for name in names]
        self.assertEqual(len(set(ids)), len(ids))
        context = self.publish(volume_id=ids[0])
        self.assertEqual(max(len(text.encode()) for text in (*ids, *context, *context.values())), 128)

    def test_deleting_can_be_repeated(self):
        self.create()
        for volume_id in ("files/a", "files/a", *UNKNOWN_IDS):
            self.driver.DeleteVolume(volume_id=volume_id)
        self.assertEqual((self.volumes(), list(self.server.pool_folder().glob("*.img"))), ({}, []))

    def test_another_clients_volume_is_neither_listed_nor_reported_as_deleted(self):
        self.server.create("foreign/a")
        self.assertEqual(self.volumes(), {})
        self.refused("FAILED_PRECONDITION", self.driver.DeleteVolume, volume_id="foreign/a")
        self.refused("NOT_FOUND", self.unpublish, volume_id="foreign/a")
        self.assertEqual(list(self.server.volumes()), ["foreign/a"])

    def test_expanding_can_be_repeated_and_never_shrinks(self):
        self.create()
        for size, limit in ((8 * MIB, 0), (8 * MIB, 8 * MIB), (MIB, 0), (MIB, 2 * MIB), (0, 16 * MIB)):
            reply = self.expand(size, limit)
            self.assertEqual((reply.capacity_bytes, reply.node_expansion_required), (8 * MIB, True))
        for size, limit in ((16 * MIB, 12 * MIB), (9_000_001, 9_000_002), ((1 << 63) - 1, 0)):
            self.refused("OUT_OF_RANGE", self.expand, size, limit)
        self.assertEqual(self.start_of("files/a").seek(0, os.SEEK_END), 8 * MIB)

    def test_an_unknown_volume_is_not_found(self):
        for volume_id in UNKNOWN_IDS:
            self.refused("NOT_FOUND", self.expand, MIB, volume_id=volume_id)
            self.refused("NOT_FOUND", self.publish, volume_id=volume_id)
            self.refused("NOT_FOUND", self.snapshot, source=volume_id)
            self.refused("NOT_FOUND", self.create, source=of_volume(volume_id))
            self.refused("NOT_FOUND", self.create, source=of_snapshot(volume_id + "@s"))
            self.refused("NOT_FOUND", self.driver.ValidateVolumeCapabilities, volume_id=volume_id,
                         volume_capabilities=[raw()])

    def test_only_supported_capabilities_are_confirmed(self):
        def validate(*capabilities):
            return self.driver.ValidateVolumeCapabilities(
                volume_id="files/a", volume_capabilities=capabilities)

        self.create()
        reply = validate(mounted(), raw("MULTI_NODE_MULTI_WRITER"))
        self.assertEqual(len(reply.confirmed.volume_capabilities), 2)
        reply = validate(raw(), mounted(mode="MULTI_NODE_MULTI_WRITER"))
        self.assertFalse(reply.HasField("confirmed"))
        self.assertIn("ReadWriteMany", reply.message)

    def test_capacity_is_what_can_still_be_created(self):
        def capacity(*capabilities, **parameters):
            return self.driver.GetCapacity(
                parameters=parameters, volume_capabilities=capabilities).available_capacity

        self.server.set_space(64 * MIB, 0)
        before = capacity(pool="files")
        self.assertEqual((before > 0, capacity()), (True, 2 * before))
        self.create()
        self.assertEqual(capacity(raw(), pool="files"), before - 4 * MIB)
        self.assertEqual((capacity(pool="foreign"), capacity(mounted("btrfs"), pool="files")), (0, 0))
        self.refused("RESOURCE_EXHAUSTED", self.create, "b", before)
        self.create("b", before - 4 * MIB)
        self.assertEqual(capacity(pool="files"), 0)
        self.refused("RESOURCE_EXHAUSTED", self.expand, 8 * MIB)

    def test_lists_are_paged_and_a_bad_token_is_aborted(self):
        for name in "abcde":
            self.snapshot(name, self.create(name).volume_id)
        for call in (self.driver.ListVolumes, self.driver.ListSnapshots):
            pages = [call(max_entries=2)]
            while pages[-1].next_token:
                pages.append(call(max_entries=2, starting_token=pages[-1].next_token))
            self.assertEqual([len(page.entries) for page in pages], [2, 2, 1])
            self.assertEqual([entry for page in pages for entry in page.entries], list(call().entries))
            self.refused("ABORTED", call, starting_token="7")
            self.refused("INVALID_ARGUMENT", call, max_entries=-1)
        token = self.driver.ListVolumes(max_entries=2).next_token
        self.driver.DeleteVolume(volume_id="files/b")
        self.assertEqual(len(self.driver.ListVolumes(starting_token=token).entries), 3)


class Publishing(DriverTest):
    def setUp(self):
        super().setUp()
        self.create()

    def test_a_repeat_gives_the_same_context(self):
        context, served = self.publish(), self.server.volumes()["files/a"]
        self.assertEqual(context, {
            "subsystem_suffix": served["subsystem"].split(":")[-1], "uuid": served["uuid"],
            "publication": served["hosts"][0]["nqn"].removeprefix(f"{NODE}:"),
            "read_only": "false", "path0": f"tcp://127.0.0.1:{self.server.port}"})
        self.assertEqual(self.publish(), context)
        self.assertEqual(self.volumes(), {"files/a": [NODE]})

    def test_each_publication_admits_another_host(self):
        hosts = []
        for node in (NODE, NODE, f"{NODE}:0123abcd", f"{NODE:x<214}"):
            self.publish(node)
            self.assertEqual(self.volumes(), {"files/a": [node]})
            hosts += [host["nqn"] for host in self.server.volumes()["files/a"]["hosts"]]
            self.unpublish(node)
        self.assertEqual((len(hosts), len(set(hosts))), (4, 4))

    def test_a_fence_fails_while_the_server_has_lost_the_record(self):
        self.publish()
        self.server.service.end(signal.SIGKILL)
        for record in self.server.records.glob("*.json"):
            record.unlink()
        self.server.start_service()
        self.refused("FAILED_PRECONDITION", self.unpublish, saying="record")
        self.server.ctl("volume", "detach", "files/a", "--all")
        self.unpublish()

    def test_other_terms_for_the_same_node_already_exist(self):
        self.publish()
        self.refused("ALREADY_EXISTS", self.publish, readonly=True)
        for capability in (raw(), mounted("xfs"), mounted(mode="MULTI_NODE_READER_ONLY")):
            self.refused("ALREADY_EXISTS", self.publish, capability=capability)

    def test_a_single_node_volume_names_the_node_that_has_it(self):
        self.publish()
        for capability in (mounted(), raw("MULTI_NODE_MULTI_WRITER")):
            self.refused("FAILED_PRECONDITION", self.publish, OTHER_NODE, capability, saying=NODE)
        self.unpublish()
        self.publish(OTHER_NODE)
        self.assertEqual(self.volumes(), {"files/a": [OTHER_NODE]})

    def test_several_nodes_share_it_until_an_empty_id_unpublishes_all(self):
        for capability, read_only in ((raw("MULTI_NODE_MULTI_WRITER"), False),
                                      (mounted(mode="MULTI_NODE_READER_ONLY"), True)):
            for node in (NODE, OTHER_NODE):
                self.assertEqual(self.publish(node, capability)["read_only"], str(read_only).lower())
            hosts = self.server.volumes()["files/a"]["hosts"]
            self.assertEqual([host["read_only"] for host in hosts], [read_only] * 2)
            self.unpublish("")
            self.assertEqual(self.volumes(), {"files/a": []})

    def test_an_unknown_node_is_not_found(self):
        for node in ("node1", "nqn." + "x" * 252):
            self.refused("NOT_FOUND", self.publish, node)

    def test_unpublishing_what_is_not_published_changes_nothing(self):
        self.publish()
        for node in (OTHER_NODE, "node1"):
            self.unpublish(node)
        for volume_id in UNKNOWN_IDS:
            self.unpublish(volume_id=volume_id)
        self.assertEqual(self.volumes(), {"files/a": [NODE]})

    def test_a_published_volume_is_not_deleted(self):
        self.publish()
        before = self.server.volumes()
        self.refused("FAILED_PRECONDITION", self.driver.DeleteVolume, volume_id="files/a", saying=NODE)
        self.assertEqual(self.server.volumes(), before)

    def test_unpublishing_is_durable_when_it_is_answered(self):
        self.publish()
        self.unpublish()
        self.server.restart_daemon(signal.SIGKILL)
        self.server.restart_service()
        self.assertEqual(self.volumes(), {"files/a": []})

    def test_a_transport_that_the_server_lacks_is_refused(self):
        self.refused("FAILED_PRECONDITION", self.publish, volume_context={"transport": "rdma"}, saying="rdma")
        self.refused("FAILED_PRECONDITION", self.publish, secrets={"tls_key": new_tls_key()},
                     saying="with TLS")
        self.refused("INVALID_ARGUMENT", self.publish, secrets={"tls_key": new_tls_key()},
                     volume_context={"transport": "rdma"})
        self.assertEqual(self.volumes(), {"files/a": []})

    def test_secrets_and_mount_flags_are_never_shown(self):
        key, flag = new_key(), "password=swordfish"
        shown = [self.refused("INVALID_ARGUMENT", self.publish, secrets=secrets) for secrets in (
            {"dhchap-key": key}, {key: "dhchap_key"}, {"tls_key": key}, {"dhchap_key": key[:-3] + ":"},
            {"dhchap_ctrl_key": key})]
        shown.append(self.publish(capability=mounted(flags=[flag]), secrets={"dhchap_key": key}))
        shown += [self.driver.ListVolumes(), self.server.volumes(), self.server.logs(),
                  self.driver.log.read_text()]
        for secret in (key[10:40], flag):
            self.assertNotIn(secret, str(shown))
        self.assertIn(key, "".join(file.read_text() for file in self.server.folder.glob("config.d/*.json")))


class Snapshots(DriverTest):
    def setUp(self):
        super().setUp()
        self.create(size=8 * MIB)
        self.start_of("files/a", "r+b").write(b"first")

    def test_a_repeat_gives_the_same_snapshot(self):
        began = int(time.time())
        first = self.snapshot()
        self.assertEqual((first.snapshot_id, first.source_volume_id, first.size_bytes, first.ready_to_use),
                         ("files/a@s", "files/a", 8 * MIB, True))
        self.assertTrue(began - 1 <= first.creation_time.seconds <= time.time())
        self.assertEqual(self.snapshot(), first)
        self.refused("ALREADY_EXISTS", self.snapshot, source=self.create("b").volume_id)
        self.refused("INVALID_ARGUMENT", self.driver.CreateSnapshot, name="t", source_volume_id="files/a",
                     parameters={"a": "b"})

    def test_a_snapshot_outlives_its_volume(self):
        first = self.snapshot()
        self.start_of("files/a", "r+b").write(b"later")
        self.driver.DeleteVolume(volume_id="files/a")
        self.assertEqual(self.snapshot(), first)
        self.assertEqual(self.snapshots(source_volume_id="files/a"), ["files/a@s"])
        restored = self.create("b", 0, source=of_snapshot("files/a@s"))
        self.assertEqual((restored.capacity_bytes, restored.content_source.snapshot.snapshot_id),
                         (8 * MIB, "files/a@s"))
        for snapshot_id in ("files/a@s", "files/a@s", "files/none@s", "files/b", "not an id"):
            self.driver.DeleteSnapshot(snapshot_id=snapshot_id)
        self.assertEqual((self.snapshots(), self.start_of("files/b").read(5)), ([], b"first"))
        self.assertEqual(self.create("b", 0, source=of_snapshot("files/a@s")), restored)

    def test_a_copy_may_be_larger_than_its_source_but_not_smaller(self):
        for name, source in (("clone", of_volume("files/a")),
                             ("restored", of_snapshot(self.snapshot().snapshot_id))):
            self.refused("OUT_OF_RANGE", self.create, name, 4 * MIB, source=source)
            self.refused("OUT_OF_RANGE", self.create, name, 0, 4 * MIB, source=source)
            self.refused("INVALID_ARGUMENT", self.create, name, 8 * MIB, source=source, pool=LONGEST_POOL)
            copy = self.create(name, 16 * MIB, source=source)
            self.assertEqual(copy.capacity_bytes, 16 * MIB)
            self.assertEqual(copy.content_source, type(copy.content_source)(**source))
            self.assertEqual(self.start_of(copy.volume_id).read(5), b"first")
            self.refused("ALREADY_EXISTS", self.create, name, 16 * MIB)

    def test_lists_are_filtered(self):
        for name, source in (("s", "files/a"), ("t", "files/a"), ("u", self.create("b").volume_id)):
            self.snapshot(name, source)
        self.assertEqual(self.snapshots(source_volume_id="files/a"), ["files/a@s", "files/a@t"])
        self.assertEqual(self.snapshots(snapshot_id="files/a@t"), ["files/a@t"])
        self.assertEqual(self.snapshots(snapshot_id="files/a@t", source_volume_id="files/b"), [])
        for unknown in (*UNKNOWN_IDS, "none/a"):
            self.assertEqual(self.snapshots(source_volume_id=unknown), [])
            self.assertEqual(self.snapshots(snapshot_id=unknown + "@s"), [])

    def test_a_full_pool_is_resource_exhausted(self):
        self.server.set_space(1024 * MIB, 1024 * MIB)
        self.refused("RESOURCE_EXHAUSTED", self.snapshot)
        self.refused("RESOURCE_EXHAUSTED", self.create, "b")
        self.assertEqual((self.snapshots(), self.volumes()), ([], {"files/a": []}))


class Failures(DriverTest):
    CHANGES = (
        ("CreateVolume", creation()), ("ControllerPublishVolume", publication()),
        ("ControllerExpandVolume", {"volume_id": "files/a", "capacity_range": {"required_bytes": 8 * MIB}}),
        ("CreateSnapshot", {"name": "s", "source_volume_id": "files/a"}),
        ("DeleteSnapshot", {"snapshot_id": "files/a@s"}),
        ("ControllerUnpublishVolume", {"volume_id": "files/a", "node_id": NODE}),
        ("DeleteVolume", {"volume_id": "files/a"}))

    @contextlib.contextmanager
    def stopped_service(self):
        os.kill(self.server.service.pid, signal.SIGSTOP)
        try:
            os.waitid(os.P_PID, self.server.service.pid, os.WSTOPPED)
            yield
        finally:
            os.kill(self.server.service.pid, signal.SIGCONT)

    def test_a_change_that_overlaps_its_retry_is_aborted(self):
        for method, fields in self.CHANGES:
            with self.stopped_service():
                first = self.overlap(self.driver, method, **fields)
            self.assertEqual(first.result(), self.driver.begin(method, **fields).result())

    def test_unpublishing_cannot_overtake_a_publication(self):
        self.create()
        with self.stopped_service():
            first = self.overlap(self.driver, "ControllerPublishVolume", **publication())
            self.refused("ABORTED", self.unpublish)
        first.result()

    def test_a_retry_through_a_restarted_driver_is_aborted_until_the_copy_is_made(self):
        self.create()
        clone = creation("b", source=of_volume("files/a"))
        self.server.hold_copies()
        lost = self.driver.begin("CreateVolume", **clone)
        self.server.await_held_copy()
        self.driver.restart()
        self.assertTrue(lost.cancelled() or lost.exception())
        self.refused("ABORTED", self.driver.CreateVolume, **clone)
        self.assertEqual(list(self.volumes()), ["files/a"])
        self.server.release_copies()
        await_true(lambda: not self.driver.begin("CreateVolume", **clone).exception(), "the clone")
        self.assertEqual(list(self.volumes()), ["files/a", "files/b"])

    def test_a_retry_finishes_a_snapshot_whose_server_was_killed(self):
        self.create()
        self.server.hold_copies()
        snapshot = {"name": "s", "source_volume_id": "files/a"}
        lost = self.driver.begin("CreateSnapshot", **snapshot)
        self.server.await_held_copy()
        self.assertEqual(self.snapshots(), [])
        self.server.service.end(signal.SIGKILL)
        self.refused("UNAVAILABLE", lost.result)
        self.server.release_copies()
        self.server.restart_daemon(signal.SIGKILL)
        self.server.start_service()
        await_true(lambda: not self.driver.begin("CreateSnapshot", **snapshot).exception(), "the snapshot")
        self.assertEqual(len(list(self.server.pool_folder().glob("*.img"))), 2)

    def test_a_server_that_is_away_is_unavailable(self):
        self.create()
        self.publish()
        self.server.manager.end(signal.SIGKILL)
        self.refused("UNAVAILABLE", self.unpublish)
        self.server.service.end(signal.SIGKILL)
        for method, fields in (*self.CHANGES, ("ListVolumes", {}), ("ListSnapshots", {}),
                               ("GetCapacity", {})):
            self.refused("UNAVAILABLE", self.driver.begin(method, **fields).result, saying=self.server.url)
        self.assertTrue(self.driver.Probe().ready.value)
        self.server.start()
        self.assertEqual(self.volumes(), {"files/a": [NODE]})

    def test_a_restarted_driver_knows_everything(self):
        def everything():
            return (self.create(transport="tcp"), self.publish(), self.snapshot(), self.driver.ListVolumes(),
                    self.driver.ListSnapshots())

        before = everything()
        self.driver.restart()
        self.refused("ALREADY_EXISTS", self.publish, capability=raw())
        self.refused("FAILED_PRECONDITION", self.publish, OTHER_NODE)
        self.assertEqual(everything(), before)

    def test_100_creations_at_once_all_survive_a_killed_server(self):
        calls = [self.driver.begin("CreateVolume", **creation(f"v{number}", MIB)) for number in range(100)]
        ids = {call.result().volume.volume_id for call in calls}
        self.server.restart_daemon(signal.SIGKILL)
        self.server.restart_service()
        self.assertEqual((len(ids), set(self.volumes())), (100, ids))
        await_true(lambda: {each["state"] for each in self.server.volumes().values()} == {"online"},
                   "each disk", 30)


if __name__ == "__main__":
    unittest.main()
