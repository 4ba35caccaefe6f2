"""The Node service against Linux's own host. Each class is a scenario of tests/lab/scenarios/88-csi.sh."""

import errno
import os
import signal
import stat
import subprocess
import time
import unittest
from pathlib import Path

from cluster import (SCRATCH, ClusterTest, controllers, mounts_in, read_start, restart_server, shell,
                     start_node, text_of, write_durably)
from driver import MIB, await_true, mounted, new_key, new_tls_key, raw

DATA = os.urandom(8192)


def transports_of(volume):
    return [text_of(each / "transport") for each in controllers(volume.id)]


class MainJob(ClusterTest):
    def test_ext4_over_rdma_is_written_grown_and_restored(self):
        volume = self.create("files").use()
        self.assertEqual(transports_of(volume), ["rdma"])
        self.assertIn("ext4", mounts_in(SCRATCH)[volume.path])
        write_durably(volume.path / "file", DATA)
        snapshot = self.snapshot(volume, "before")
        (volume.path / "file").unlink()
        self.assertEqual(volume.expand(64 * MIB), 64 * MIB)
        self.assertGreater(volume.usage()[0].total, 48 * MIB)
        restored = self.create("restored", source=snapshot, transport="tcp").use()
        self.assertEqual((restored.path / "file").read_bytes(), DATA)

    def test_raw_block_over_tcp_reaches_the_servers_file(self):
        volume = self.create("block", raw(), 4 * MIB, transport="tcp").use()
        self.assertEqual(transports_of(volume), ["tcp"])
        self.assertTrue(stat.S_ISBLK(volume.path.stat().st_mode))
        write_durably(volume.path, DATA)
        self.assertEqual(volume.stored()[:len(DATA)], DATA)


class Contract(ClusterTest):
    def test_every_call_can_be_repeated_also_by_a_restarted_driver(self):
        for name, capability in (("files", mounted()), ("block", raw())):
            volume = self.create(name, capability).attach()
            for step in (volume.stage, volume.publish, lambda: volume.expand(32 * MIB), volume.unpublish,
                         volume.unstage):
                step()
                after = text_of("/proc/self/mounts"), controllers()
                self.node.restart()
                step()
                self.assertEqual((text_of("/proc/self/mounts"), controllers()), after)

    def test_the_driver_creates_and_removes_the_target_path_and_leaves_the_staging_path(self):
        for name, capability, is_made in (("files", mounted(), Path.is_dir), ("block", raw(), Path.exists)):
            volume = self.create(name, capability).use()
            self.assertTrue(is_made(volume.path))
            volume.unpublish().unstage()
            self.assertEqual(list(volume.path.parent.iterdir()) + list(volume.staging.iterdir()), [])

    def test_other_settings_at_the_same_path_already_exist(self):
        volume, other = self.create("first").use(), self.create("other").attach()
        for capability in (raw(), mounted("xfs"), mounted(mode="SINGLE_NODE_READER_ONLY")):
            self.refused("ALREADY_EXISTS", volume.stage, volume_capability=capability)
            self.refused("ALREADY_EXISTS", volume.publish, volume_capability=capability)
        self.refused("ALREADY_EXISTS", volume.publish, readonly=True)
        self.refused("ALREADY_EXISTS", other.stage, staging_target_path=str(volume.staging))
        self.refused("ALREADY_EXISTS", other.stage().publish, volume.path)

    def test_a_second_path_needs_a_mode_for_several_writers(self):
        volume = self.create("files").use()
        second = volume.path.with_name("second")
        self.refused("FAILED_PRECONDITION", volume.stage, staging_target_path=str(second))
        for mode in ("SINGLE_NODE_WRITER", "SINGLE_NODE_SINGLE_WRITER"):
            self.refused("FAILED_PRECONDITION", volume.publish, second, volume_capability=mounted(mode=mode))
        self.addCleanup(volume.unpublish, second)
        volume.publish(second, volume_capability=mounted(mode="SINGLE_NODE_MULTI_WRITER"))
        write_durably(volume.path / "file", DATA)
        volume.unpublish()
        self.assertEqual((second / "file").read_bytes(), DATA)

    def test_calls_out_of_order_are_refused(self):
        volume = self.create("files").attach()
        self.refused("FAILED_PRECONDITION", volume.publish)
        self.refused("NOT_FOUND", volume.usage)
        self.refused("NOT_FOUND", self.node.NodeExpandVolume, **volume.expand_request(MIB))
        self.refused("FAILED_PRECONDITION", volume.stage().publish().unstage, saying=str(volume.path))
        self.refused("FAILED_PRECONDITION", self.controller.DeleteVolume, volume_id=volume.id)
        write_durably(volume.path / "file", DATA)

    def test_releasing_a_volume_at_the_paths_of_another_changes_nothing(self):
        volume, other = self.create("first").use(), self.create("other")
        other.unpublish(volume.path).unstage(volume.staging)
        self.assertEqual(set(mounts_in(self.node.folder)), {volume.staging, volume.path})

    def test_a_stage_that_overlaps_its_retry_is_aborted(self):
        volume = self.create("files", transport="tcp").attach()
        daemon = int(text_of("daemon.pid"))
        os.kill(daemon, signal.SIGSTOP)
        try:
            first = self.overlap(self.node, "NodeStageVolume", **volume.stage_request())
            for call in (volume.publish, volume.unpublish, volume.unstage):
                self.refused("ABORTED", call)
        finally:
            os.kill(daemon, signal.SIGCONT)
        first.result()
        self.assertIn(volume.staging, mounts_in(SCRATCH))

    def test_growth_waits_for_the_hosts_new_size(self):
        volume = self.create("block", raw()).use()
        self.refused("OUT_OF_RANGE", self.node.NodeExpandVolume, **volume.expand_request(32 * MIB))
        waiting = self.overlap(self.node, "NodeExpandVolume", **volume.expand_request(32 * MIB))
        volume.expand_on_server(32 * MIB)
        self.assertEqual(waiting.result().capacity_bytes, 32 * MIB)
        self.assertEqual(self.node.NodeExpandVolume(**volume.expand_request(MIB)).capacity_bytes, 32 * MIB)
        self.assertEqual([each.total for each in volume.usage()], [32 * MIB])

    def test_statistics_are_those_of_the_filesystem(self):
        volume = self.create("files").use()
        before = volume.usage()
        write_durably(volume.path / "file", bytes(MIB))
        space, inodes = volume.usage()
        figures = os.statvfs(volume.path)
        self.assertEqual((space.unit, space.total, space.available, space.used - before[0].used),
                         (space.BYTES, figures.f_blocks * 4096, figures.f_bavail * 4096, MIB))
        self.assertEqual((inodes.unit, inodes.total, inodes.available, inodes.used - before[1].used),
                         (inodes.INODES, figures.f_files, figures.f_ffree, 1))

    def test_a_read_only_publication_keeps_the_mount_flags(self):
        volume = self.create("files", mounted(flags=["noexec", "nosuid", "discard"])).attach().stage()
        volume.publish(readonly=True).publish(readonly=True)
        self.assertLessEqual({"ro", "noexec", "nosuid", "discard"}, mounts_in(SCRATCH)[volume.path])
        with self.assertRaises(OSError) as caught:
            write_durably(volume.path / "file", DATA)
        self.assertEqual(caught.exception.errno, errno.EROFS)
        volume.expand(64 * MIB)
        self.assertGreater(volume.usage()[0].total, 48 * MIB)

    def test_a_bad_mount_flag_is_not_logged_and_leaves_no_connection(self):
        shell("""expect_kernel "ext4: Unknown parameter 'password'" """)
        volume = self.create("files", mounted(flags=["password=swordfish"])).attach()
        message = self.refused("INTERNAL", volume.stage, saying="mount options")
        self.assertNotIn("swordfish", message + self.node.log.read_text())
        self.assertEqual(controllers(), [])

    def test_a_raw_volume_is_read_only_if_either_publication_says_so(self):
        volume = self.create("block", raw()).use()
        write_durably(volume.path, DATA)
        for by_controller in (False, True):
            volume.release().attach(readonly=by_controller).stage().publish(readonly=not by_controller)
            self.assertEqual(read_start(volume.path, len(DATA)), DATA)
            self.assertRaises(OSError, write_durably, volume.path, bytes(4096))
            self.assertEqual(volume.stored()[:len(DATA)], DATA)

    def test_a_raw_volume_is_writable_again_after_a_read_only_publication(self):
        volume = self.create("block", raw()).attach().stage().publish(readonly=True).unpublish().publish()
        write_durably(volume.path, DATA)
        self.assertEqual(volume.stored()[:len(DATA)], DATA)


class Growth(ClusterTest):
    def grows_after_a_snapshot_and_as_a_clone(self, filesystem, size):
        volume = self.create("source", mounted(filesystem), size).use()
        self.assertIn(filesystem, mounts_in(SCRATCH)[volume.path])
        writer = self.write_on(volume.path / "records")
        write_durably(volume.path / "file", DATA)
        snapshot = self.snapshot(volume, "before")
        before = volume.usage()[0].total
        self.assertEqual(volume.expand(size + 64 * MIB), size + 64 * MIB)
        self.assertGreater(volume.usage()[0].total, before + 56 * MIB)
        writer.makes_progress()
        writer.stop()

        # Each is mounted beside its source, whose filesystem has the same UUID.
        for name, source in (("restored", snapshot), ("clone", {"volume": {"volume_id": volume.id}})):
            copy = self.create(name, mounted(filesystem), size + 128 * MIB, source).use()
            self.assertEqual((copy.path / "file").read_bytes(), DATA)
            self.assertGreater(copy.usage()[0].total, before + 112 * MIB)
            write_durably(copy.path / "file", bytes(len(DATA)))
            copy.release()
        self.assertEqual((volume.release().use().path / "file").read_bytes(), DATA)

    def test_ext4_grows_after_a_snapshot_and_as_a_larger_clone(self):
        self.grows_after_a_snapshot_and_as_a_clone("ext4", 32 * MIB)

    def test_xfs_grows_after_a_snapshot_and_its_larger_clone_mounts_beside_it(self):
        self.grows_after_a_snapshot_and_as_a_clone("xfs", 320 * MIB)

    def test_a_larger_clone_of_an_ext4_that_has_errors_is_checked_and_grown(self):
        volume = self.create("source").use()
        write_durably(volume.path / "file", DATA)
        device = next(Path("/dev").glob("nvme*n1"))
        volume.unpublish()
        shell(f"umount {volume.staging}; debugfs -w -R 'ssv state 2' {device}")
        copy = self.create("clone", size=64 * MIB, source=self.snapshot(volume.release(), "damaged")).use()
        self.assertEqual((copy.path / "file").read_bytes(), DATA)
        self.assertGreater(copy.usage()[0].total, 48 * MIB)

    def test_a_read_only_restore_never_skips_the_journal_by_itself(self):
        shell("allow_unreplayed_journals")
        for filesystem, size in (("ext4", 16 * MIB), ("xfs", 320 * MIB)):
            volume = self.create(filesystem, mounted(filesystem), size).use()
            write_durably(volume.path / "file", DATA)
            reader = mounted(filesystem, "MULTI_NODE_READER_ONLY")
            copy = self.create(f"{filesystem}-copy", reader, size, self.snapshot(volume, filesystem)).attach()
            self.refused("FAILED_PRECONDITION", copy.stage, saying="norecovery")
            copy.stage(volume_capability=mounted(filesystem, "MULTI_NODE_READER_ONLY", ["norecovery"]))
            self.assertIn("ro", mounts_in(SCRATCH)[copy.staging])
            self.on_node(self.node, copy.release().created, mounted(filesystem)).use().release()
            self.assertEqual((copy.use().path / "file").read_bytes(), DATA)


class Formatting(ClusterTest):
    def test_data_without_a_filesystem_is_never_formatted(self):
        for name, data in (("start", DATA), ("end", bytes(4 * MIB - len(DATA)) + DATA)):
            volume = self.create(name, raw(), 4 * MIB, transport="tcp").use()
            write_durably(volume.path, data)
            before = volume.unpublish().unstage().stored()
            self.refused("FAILED_PRECONDITION", volume.stage, volume_capability=mounted(),
                         saying="holds data")
            self.assertTrue(volume.stored() == before)

    def test_another_filesystem_is_never_formatted(self):
        volume = self.create("files").use()
        before = volume.unpublish().unstage().stored()
        self.refused("FAILED_PRECONDITION", volume.stage, volume_capability=mounted("xfs"), saying="ext4")
        self.assertTrue(volume.stored() == before)

    def test_a_read_only_volume_is_never_formatted(self):
        volume = self.create("files").attach(readonly=True)
        self.refused("FAILED_PRECONDITION", volume.stage, saying="blank")
        self.assertTrue(volume.stored() == bytes(16 * MIB))

    def test_a_volume_whose_reads_fail_is_never_formatted(self):
        volume = self.create("files").use()
        write_durably(volume.path / "file", DATA)
        volume.unpublish().unstage()
        shell("fail_reads_of_the_pool")
        try:
            self.refused("INTERNAL", volume.stage, saying="cannot read")
        finally:
            shell("mend_the_pool")
        self.assertEqual((volume.stage().publish().path / "file").read_bytes(), DATA)


class Sharing(ClusterTest):
    def test_unstaging_one_volume_leaves_the_others(self):
        # One name starts with the other.
        leaving, staying = self.create("data").use(), self.create("data1").use()
        writer, paths = self.write_on(staying.path / "records"), controllers(staying.id)
        leaving.release()
        writer.makes_progress()
        self.assertEqual(controllers(), paths)

    def test_a_volume_is_found_whatever_its_device_is_called(self):
        volumes = [self.create(name, raw()).use() for name in ("first", "second")]
        devices = [volume.path.stat().st_rdev for volume in volumes]
        for volume in volumes:
            write_durably(volume.path, volume.id.encode())
            volume.release()
        for volume in reversed(volumes):
            self.assertEqual(read_start(volume.use().path, len(volume.id)), volume.id.encode())
        self.assertNotEqual([volume.path.stat().st_rdev for volume in volumes], devices)

    def test_a_node_gets_only_its_own_volumes(self):
        mine, theirs = self.create("mine", raw()).use(), self.create("theirs", raw())
        theirs.attach(node_id="nqn.2026-12.io.example:elsewhere")
        self.addCleanup(self.controller.ControllerUnpublishVolume, volume_id=theirs.id)
        shell(f"nqn='.*:theirs:.*' expect_refused_host {self.node.id}:")
        self.refused("UNAVAILABLE", theirs.stage, saying="is the volume published to this node")
        self.assertEqual(controllers(), controllers(mine.id))
        self.assertEqual(len(list(Path("/dev").glob("nvme*n*[0-9]"))), 1)

    def test_a_node_connects_beside_the_machines_own_host_even_with_its_nqn(self):
        shell("connect_volume ctl volume create pool/own --size 4MiB")
        self.addCleanup(shell, "disconnect")
        machine = start_node("machine", text_of("/etc/nvme/hostnqn"))
        beside, same = self.create("beside", raw()).use(), self.create("same", raw(), node=machine).use()
        self.assertEqual(len({text_of(each / "hostid") for each in controllers()}), 3)
        first = text_of(controllers(beside.id)[0] / "hostid")
        self.node.restart()
        self.assertEqual(text_of(controllers(beside.unpublish().unstage().stage().id)[0] / "hostid"), first)
        same.release()
        self.assertEqual(len(controllers("pool/own")), 1)

    def test_unstaging_flushes_a_mount_that_another_container_has_copied(self):
        volume = self.create("files").use()
        with subprocess.Popen(["unshare", "--mount", "sh", "-c", "echo && exec cat"], stdin=subprocess.PIPE,
                              stdout=subprocess.PIPE) as container:
            container.stdout.readline()
            (volume.path / "file").write_bytes(DATA)
            shell("allow_lost_volume")
            volume.release()
        self.assertEqual((volume.use().path / "file").read_bytes(), DATA)

    def test_a_driver_in_a_container_publishes_read_only_for_the_whole_node(self):
        folder = SCRATCH / "contained"
        shell(f"mount_at {folder} none -t tmpfs --make-shared")
        node = start_node("contained", wrapper=["unshare", "--mount", "--propagation", "unchanged"])
        node.folder = folder
        for name, capability in (("files", mounted()), ("block", raw())):
            volume = self.create(name, capability, node=node).attach().stage().publish(readonly=True)
            self.assertIn("ro", mounts_in(folder)[volume.path])
            node.restart()
            volume.stage().publish(readonly=True)

    def test_pods_share_a_read_only_raw_volume_that_kubelet_has_bound_again(self):
        volume = self.create("block", raw("SINGLE_NODE_MULTI_WRITER")).attach().stage().publish(readonly=True)
        second, kubelets = volume.path.with_name("second"), volume.path.with_name("kubelets")
        kubelets.touch()
        shell(f"mount --bind {volume.path} {kubelets}; mount -o remount,bind,rw {kubelets}")
        self.addCleanup(shell, f"umount {kubelets}")
        self.addCleanup(volume.unpublish, second)
        self.refused("FAILED_PRECONDITION", volume.publish, second)
        self.assertEqual(read_start(volume.publish(second, readonly=True).path, 4), bytes(4))

    def test_an_idle_driver_and_volume_service_leave_the_processor_alone(self):
        self.create("files").use()

        def nanoseconds():
            pids = self.controller.process.pid, self.node.process.pid, text_of("volumes.pid")
            tasks = [task for pid in pids for task in Path(f"/proc/{pid}/task").iterdir()]
            return {task: int(text_of(task / "schedstat").partition(" ")[0] or 0) for task in tasks}

        before, began = nanoseconds(), time.monotonic_ns()
        time.sleep(10)
        used = sum(max(now - before.get(task, 0), 0) for task, now in nanoseconds().items())
        share = used / (time.monotonic_ns() - began)
        shell(f"note 'an idle controller, node and volume service: {share:.3%} of a core'")
        self.assertLess(share, 0.05)
        self.assertTrue(self.node.Probe().ready.value)


class Paths(ClusterTest):
    def test_two_paths_make_one_device_and_either_carries_the_writes(self):
        volume = self.create("files").use()
        self.assertEqual(len(controllers(volume.id)), 2)
        writer = self.write_on(volume.path / "records")
        for listener in "ab":
            shell(f"ctl drain {listener}")
            writer.makes_progress()
            shell(f"ctl undrain {listener}")
        self.assertEqual(volume.expand(32 * MIB), 32 * MIB)
        records = writer.stop()
        self.assertEqual((volume.release().use().path / "records").read_bytes(), records)

    def test_a_path_that_is_down_is_added_by_the_next_stage(self):
        volume = self.create("block", raw()).attach()
        shell("allow_refused_connections")
        down = {name: volume.context[name].replace(":4420", ":4421") for name in ("path0", "path1")}
        self.refused("UNAVAILABLE", volume.stage, publish_context=volume.context | down, saying=":4421")
        volume.stage(publish_context=volume.context | {"path0": down["path0"]})
        self.assertEqual(len(controllers(volume.id)), 1)
        self.assertEqual(len(controllers(volume.stage().id)), 2)


class Keys(ClusterTest):
    def serves_only_with(self, secrets, wrong):
        volume = self.create("files", secrets=secrets).attach()
        shell("allow_wrong_keys")
        messages = [self.refused("UNAVAILABLE", volume.stage, secrets=each, saying="with the same keys?")
                    for each in (None, wrong)]
        shell("end_step")
        # The repeat and the second path must leave the first path its key.
        volume.stage().stage().publish()
        writer = self.write_on(volume.path / "records")
        restart_server(volume.id)
        writer.makes_progress()
        everything = "".join(messages + [log.read_text() for log in SCRATCH.glob("*.log")])
        for key in (*secrets.values(), *wrong.values()):
            self.assertNotIn(key.split(":")[2], everything)
        writer.stop()
        return volume

    def test_dhchap_in_both_directions(self):
        secrets = {"dhchap_key": new_key(), "dhchap_ctrl_key": new_key()}
        volume = self.serves_only_with(secrets, {"dhchap_key": new_key()})
        self.assertEqual([text_of(each / "dhchap_ctrl_secret") for each in controllers(volume.id)],
                         [secrets["dhchap_ctrl_key"]] * 2)

    def test_tls_whose_key_is_removed_at_unstage(self):
        volume = self.serves_only_with({"tls_key": new_tls_key()}, {"tls_key": new_tls_key()})
        self.assertEqual([bool(text_of(each / "tls_key")) for each in controllers(volume.id)], [True] * 2)
        self.assertIn(self.node.id, text_of("/proc/keys"))
        volume.release()
        await_true(lambda: self.node.id not in text_of("/proc/keys"), "the removal of the key", 30)

    def test_tls_never_readmits_the_writes_of_a_fenced_node(self):
        volume = self.create("block", raw(), secrets={"tls_key": new_tls_key()}).use()
        for returns in (volume.stage,
                        lambda: self.refused("FAILED_PRECONDITION", volume.publish, saying="Cordon")):
            writer = self.write_on(volume.path)
            shell("allow_wrong_keys; allow_lost_volume")
            stored = volume.detach().stored()
            volume.attach()
            # Linux cannot tell a failed handshake from an outage, so it keeps trying.
            goal = text_of("tlshd.log").count(" failed") + 6
            await_true(lambda: text_of("tlshd.log").count(" failed") >= goal, "more handshakes", 30)
            self.assertIsNone(writer.error)
            returns()
            await_true(lambda: writer.error, "the write to fail", 30)
            writer.stop()
            self.assertTrue(volume.stage().publish().stored() == stored, "an old write has landed")


class Reboot(ClusterTest):
    def test_writes_wait_while_the_server_comes_back_with_its_volume_group_inactive(self):
        volume = self.create("files").use()
        writer = self.write_on(volume.path / "records")
        restart_server(volume.id, "reboot_the_server")
        writer.makes_progress()
        records = writer.stop()
        self.assertEqual((volume.release().use().path / "records").read_bytes(), records)


class Failures(ClusterTest):
    def test_writes_wait_while_the_server_restarts(self):
        volume = self.create("files").use()
        self.assertEqual(text_of(controllers(volume.id)[0] / "ctrl_loss_tmo"), "off")
        writer = self.write_on(volume.path / "records")
        restart_server(volume.id)
        writer.makes_progress()
        self.node.restart()
        writer.makes_progress()
        records = writer.stop()
        self.assertEqual((volume.release().use().path / "records").read_bytes(), records)

    def fence(self, volume, path):
        """Unpublishes it under a writer, and returns the records that were acknowledged."""
        writer = self.write_on(path)
        shell(f"allow_fencing {self.node.id}:")
        stored = volume.detach().stored()
        await_true(lambda: writer.error and not controllers(volume.id), "the node to give up", 60)
        self.assertTrue(volume.stored() == stored, "a write has landed after the answer")
        if os.uname().release.startswith("6.1."):
            warning = f'{volume.context["subsystem_suffix"]}" no longer admits this node'
            await_true(lambda: warning in self.node.log.read_text(), "the driver to say that it gave up", 30)
        return writer.stop()

    def test_a_forced_unpublish_fences_the_node_and_another_takes_over(self):
        old = self.create("files").use()
        new = self.on_node(start_node("node2"), old.created, old.capability)
        self.refused("FAILED_PRECONDITION", new.attach, saying=self.node.id)
        records = self.fence(old, old.path / "records")
        self.assertEqual(read_start(new.use().path / "records", len(records)), records)
        writer = self.write_on(new.path / "more")
        old.unpublish().unstage()
        self.assertEqual(mounts_in(old.node.folder), {})
        writer.makes_progress()

    def test_a_node_gives_up_a_volume_that_was_deleted_while_it_was_cut_off(self):
        volume = self.create("block", raw()).use()
        writer = self.write_on(volume.path)
        (controller,) = controllers(volume.id)
        (controller / "reconnect_delay").write_text("10")
        shell("allow_deleted_volume")
        self.controller.DeleteVolume(volume_id=volume.detach().id)
        await_true(lambda: writer.error and not controllers(volume.id), "the node to give up", 60)

    def test_a_fenced_node_stages_the_volume_anew_when_it_returns(self):
        volume = self.create("files").use()
        outdated = volume.context
        records = self.fence(volume, volume.path / "records")
        self.refused("FAILED_PRECONDITION", volume.attach().publish, saying="Cordon")
        self.assertEqual(read_start(volume.stage().publish().path / "records", len(records)), records)
        self.refused("UNAVAILABLE", volume.stage, publish_context=outdated, saying="another publication")
        write_durably(volume.path / "file", DATA)

    def test_a_fenced_raw_volume_is_not_taken_for_the_next_with_its_device_number(self):
        fenced = self.create("fenced", raw()).use()
        number = fenced.path.stat().st_rdev
        records = self.fence(fenced, fenced.path)
        later = self.create("later", raw()).use()
        self.assertEqual(later.path.stat().st_rdev, number)
        fenced.unpublish().unstage()
        self.assertEqual(set(mounts_in(self.node.folder)), {later.staging / "device", later.path})
        self.assertEqual(read_start(fenced.use().path, len(records)), records)


if __name__ == "__main__":
    unittest.main(verbosity=2)
