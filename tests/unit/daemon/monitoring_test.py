"""The dashboard's queries and the alert rules, evaluated by promtool on scrapes of a real daemon.

    monitoring_test.py BIN_FOLDER PROMTOOL [unittest's arguments]

The lab's service suite runs it, as that has promtool.
"""

import http.client
import json
import re
import subprocess
import sys
import time
import unittest
from pathlib import Path

from installation import TIMEOUT_SECONDS, Installation
from tcp import free_port

BIN, PROMTOOL = sys.argv.pop(1), sys.argv.pop(1)
SHIPPED = Path(__file__).resolve().parents[3] / "daemon/metrics"
NQN = "nqn.2026-12.io.example:disks"
HOST = "nqn.2026-12.io.example:host1"
FIRING = 'count by (alertname) (ALERTS{alertstate="firing"})'


class Monitoring(unittest.TestCase):
    def setUp(self):
        self.server = Installation(self, BIN)
        self.disk = self.server.folder / "db.img"
        self.metrics_port, *self.ports = (free_port() for _ in range(3))
        listeners = [{"transport": "tcp", "address": "127.0.0.1", "port": port, "discovery_port": 0}
                     for port in self.ports]
        config = {"listeners": listeners, "metrics": {"port": self.metrics_port}}
        self.server.config.write_text(json.dumps(config))
        self.server.start()
        self.server.ctl("export", self.disk, "--size", "4MiB", "--subsystem", NQN, "--host", HOST)
        self.loads = [self.start_load(port) for port in self.ports]
        self.first = self.scrape_when(lambda values: self.paths(values) == 2 and self.reads(values))

    def start_load(self, port):
        command = self.server.ctl_command("perf", f"tcp://127.0.0.1:{port}", "--nqn", NQN, "--host-nqn", HOST,
                                          "--depth", "1", "--duration", TIMEOUT_SECONDS, "--no-progress")
        load = self.enterContext(
            subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
        self.addCleanup(load.kill)
        return load

    @staticmethod
    def paths(values):
        return sum(value for series, value in values.items() if series.startswith("nvmeofd_host_paths"))

    @staticmethod
    def reads(values):
        return sum(value for series, value in values.items() if series.startswith("nvmeofd_host_operations"))

    def scrape_when(self, reached):
        """The values by series, with the labels that Prometheus adds."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            connection = http.client.HTTPConnection("127.0.0.1", self.metrics_port, timeout=TIMEOUT_SECONDS)
            connection.request("GET", "/metrics")
            with connection.getresponse() as response:
                samples = re.findall(r"^(\w+)(?:\{(.*)\})? (\S+)$", response.read().decode(), re.MULTILINE)
            values = {f'{name}{{job="nvmeofd",instance="a",{labels}}}': float(value)
                      for name, labels, value in samples}
            if reached(values):
                return values
            time.sleep(0.05)
        self.fail("the metrics never came to that")

    def evaluate(self, second, checks):
        """The first scrape is at minute 0, and the second at each minute after it."""
        series = [{"series": name, "values": f"{self.first.get(name, '_')} {value}+0x10"}
                  for name, value in second.items()]
        tests = [{"expr": expression, "eval_time": when,
                  "exp_samples": [{"labels": labels, "value": 1} for labels in expected]}
                 for expression, when, expected in checks]
        file = self.server.folder / "test.json"
        group = {"interval": "1m", "input_series": series, "promql_expr_test": tests}
        file.write_text(json.dumps({"rule_files": [str(SHIPPED / "alerts.yml")], "tests": [group]}))
        self.server.run([PROMTOOL, "test", "rules", file], status=0)

    def test_every_panel_has_numbers_and_a_sound_server_raises_no_alert(self):
        second = self.scrape_when(lambda values: self.reads(values) > self.reads(self.first))
        dashboard = json.loads((SHIPPED / "dashboard.json").read_text())
        checks = [(FIRING, "10m", [])]
        for panel in dashboard["panels"]:
            for target in panel["targets"]:
                query = re.sub(r"\$(instance|subsystem)", ".*", target["expr"])
                query = query.replace("$__rate_interval", "4m")
                # Each label of the legend has to be there, and NaN does not count.
                labels = re.findall(r"\{\{(\w+)\}\}", target["legendFormat"])
                named = "".join(f' unless on ({label}) vector(1)' for label in labels)
                checks.append((f"count((({query}) >= 0){named}) > bool 0", "2m", ["{}"]))
        for variable in dashboard["templating"]["list"][1:]:
            metric, label = re.fullmatch(r"label_values\((\w+).*, (\w+)\)", variable["query"]).groups()
            checks.append((f'count({metric}{{{label}!=""}}) > bool 0', "2m", ["{}"]))
        self.evaluate(second, checks)

    def test_a_lost_path_alerts(self):
        self.loads[0].terminate()
        second = self.scrape_when(lambda values: self.paths(values) == 1)
        lost = f'count by (alertname) (ALERTS{{alertstate="firing", host="{HOST}", subsystem="{NQN}"}})'
        self.evaluate(second, [(lost, "1m", []), (lost, "10m", ['{alertname="NvmeofdHostPathLost"}'])])

    def test_what_was_left_behind_alerts(self):
        self.server.config.write_text("{")
        self.server.ctl("disable", self.disk)
        for port in self.ports:
            self.server.ctl("drain", f"tcp://127.0.0.1:{port}", "--force")
        second = self.scrape_when(lambda values: True)
        alerts = ("NvmeofdConfigBroken", "NvmeofdDiskDisabled", "NvmeofdLastListenerDrained")
        chosen = f'count by (alertname) (ALERTS{{alertstate="firing", alertname=~"{"|".join(alerts)}"}})'
        self.evaluate(second, [(chosen, "10m", [f'{{alertname="{name}"}}' for name in alerts]),
                               (f'count(ALERTS{{path="{self.disk}"}})', "10m", ["{}"])])


if __name__ == "__main__":
    unittest.main()
