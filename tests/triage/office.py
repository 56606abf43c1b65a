"""A small seeded office, written as Zeek's JSON logs, and the commands that are run on it."""

import json
import random
import string
from collections import defaultdict

from typer.testing import CliRunner

from zeek_bridge.cli.app import app

START, HOUR, DAY = 1_767_571_200, 3600, 86400
RESOLVER = "10.0.0.53"
BROWSER = "Mozilla/5.0 (X11; Linux x86_64) Gecko/20100101 Firefox/140.0"


class Office:
    """Times are seconds from START. Each method that makes one connection returns its uid."""

    def __init__(self, seed):
        self.rows, self.draw = defaultdict(list), random.Random(seed)
        self._addresses = {}

    def address(self, name=None):
        fresh = ".".join(str(self.draw.randint(*span)) for span in ((11, 99), (0, 255), (0, 255), (1, 254)))
        return self._addresses.setdefault(name, fresh) if name else fresh

    def word(self):
        return "".join(self.draw.choice("bdklmnprst") + self.draw.choice("aeiou") for _ in range(4))

    def every(self, interval_s, start, end, jitter=0.0):
        while start < end:
            yield start
            start += interval_s * self.draw.uniform(1 - jitter, 1 + jitter)

    def connect(self, at, host, to, port, service=None, sizes=(500, 900), *, proto="tcp", lasts=0.3, **logs):
        """`logs` are the rows of other logs about it."""
        uid = "C" + "".join(self.draw.choices(string.ascii_letters, k=17))
        ends = {"id.orig_h": host, "id.orig_p": self.draw.randint(32768, 60999), "id.resp_h": to}
        ends |= {"ts": START + at, "uid": uid, "id.resp_p": port}
        answered, packets = sizes[1] > 0, 1 if proto == "udp" else 8
        self.rows["conn"].append(
            ends
            | {
                "proto": proto,
                "service": service,
                "duration": lasts,
                "conn_state": "SF" if answered else "S0",
            }
            | {
                "orig_bytes": sizes[0],
                "resp_bytes": sizes[1],
                "orig_pkts": packets,
                "resp_pkts": packets * answered,
            }
            | {"history": {"udp": "Dd", "tcp": "ShADadFf"}[proto] if answered else "S"}
            | {"local_orig": True, "local_resp": to.startswith("10.")}
        )
        for log, row in logs.items():
            self.rows[log].append(ends | row)
        return uid

    def look_up(self, at, host, name, answer=None, resolver=RESOLVER, **fields):
        dns = {
            "proto": "udp",
            "query": name,
            "qtype_name": "A",
            "rcode_name": "NOERROR" if answer else "NXDOMAIN",
        }
        dns |= {"answers": [answer] if answer else None} | fields
        return self.connect(
            at, host, resolver, 53, "dns", (20 + len(name), 120), proto="udp", lasts=0.01, dns=dns
        )

    def https(self, at, host, name, sizes=None, port=443, lasts=0.3):
        self.look_up(at - 0.05, host, name, self.address(name))
        ssl = {
            "version": "TLSv13",
            "cipher": "TLS_AES_128_GCM_SHA256",
            "server_name": name,
            "resumed": False,
        }
        sizes = sizes or (self.draw.randint(700, 4000), self.draw.randint(4000, 400_000))
        return self.connect(at, host, self.address(name), port, "ssl", sizes, lasts=lasts, ssl=ssl)

    def http(self, at, host, name, uri, agent=BROWSER, method="GET", sizes=None, reply="text/html", **fields):
        self.look_up(at - 0.05, host, name, self.address(name))
        sizes = sizes or (self.draw.randint(300, 900), self.draw.randint(2000, 90_000))
        http = {"trans_depth": 1, "method": method, "host": name, "uri": uri, "user_agent": agent}
        http |= {"request_body_len": sizes[0] * (method == "POST"), "response_body_len": sizes[1]}
        http |= {"status_code": 200, "resp_mime_types": [reply]} | fields
        return self.connect(at, host, self.address(name), 80, "http", sizes, http=http)

    def browsing(self, hosts, end):
        """A few sites are popular, and most are visited once."""
        sites = [f"www.{self.word()}.{self.draw.choice(['com', 'com', 'org', 'net'])}" for _ in range(600)]
        for host in hosts:
            at = self.draw.uniform(0, 600)
            while at < end:
                name = sites[int(len(sites) * self.draw.random() ** 3)]
                if self.draw.random() < 0.2:
                    self.http(at, host, name, f"/{self.word()}.html", referrer=f"http://{sites[0]}/")
                else:
                    self.https(at, host, name)
                at += self.draw.expovariate(1 / 1500)
        return self

    def upkeep(self, hosts, end):
        """The harmless software that recurs as a beacon does. Each of the three is on a few hosts."""
        clock = self.address()
        for host in hosts[:2]:
            for at in self.every(1024, self.draw.uniform(0, 900), end):
                self.connect(at, host, clock, 123, "ntp", (48, 48), proto="udp")
        for host in hosts[1:4]:
            for at in self.every(HOUR, self.draw.uniform(0, 900), end, 0.05):
                self.http(at, host, "updates.vendorsoft.com", "/v2/check", "Updater/4.1", sizes=(210, 340))
        for host in hosts[3:5]:
            for at in self.every(600, self.draw.uniform(0, 600), end, 0.02):
                self.https(at, host, "gateway.teamchat.com", (1200, 4800))
        for at in self.every(4 * HOUR, 100, end - 4 * HOUR):
            self.https(at, hosts[5], "push.messenger.net", (9000, 14_000), port=5223, lasts=4 * HOUR - 5)
        return self

    def beacon(self, host, start, end, interval_s, jitter):
        """Over TLS that looks like a browser's, so that only its timing gives it away."""
        name = f"{self.word()}.com"
        for at in self.every(interval_s, start, end, jitter):
            self.https(at, host, name, (self.draw.randint(900, 1000), 5200))
        return name

    def tunnel(self, host, start, end, resolver=RESOLVER):
        domain = f"{self.word()}.com"
        for at in self.every(5, start, end, 0.9):
            data = "".join(self.draw.choices(string.ascii_lowercase + "234567", k=52))
            self.look_up(at, host, f"{data}.t.{domain}", "TXT 4 next", resolver, qtype_name="TXT")
        return domain

    def implant(self, host, at, name=None):
        """An invented family, on a new server unless one is named. Returns that, and its first uid."""
        name = name or f"{self.word()}.com"
        uids = [
            self.http(
                at + 300 * turn, host, name, "/panel/gate.php", "Finch/2.0", "POST", (412, 31), "text/plain"
            )
            for turn in range(3)
        ]
        return name, uids[0]

    def write(self, folder):
        folder.mkdir(parents=True)
        for log, rows in self.rows.items():
            ordered = sorted(rows, key=lambda row: row["ts"] + (row.get("duration") or 0))
            lines = (
                json.dumps({key: value for key, value in row.items() if value is not None}) for row in ordered
            )
            (folder / f"{log}.log").write_text("\n".join(lines) + "\n")
        return folder


def workstations(count):
    return [f"10.0.1.{number}" for number in range(1, count + 1)]


class Analyst:
    """Runs commands on one state."""

    def __init__(self, state):
        self.state = state

    def run(self, *words):
        return CliRunner().invoke(app, [*map(str, words), "--state", str(self.state)], catch_exceptions=False)

    def told(self, *words):
        return json.loads(self.run(*words, "--json").stdout)

    def replay(self, zeek, *words):
        assert self.told("replay", "--zeek", zeek, *words)["flows_read"]
        return self


def places(entries):
    return [(each["orig_h"], each["destination"]) for each in entries]
