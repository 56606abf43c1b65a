"""Runs Suricata over capture files. It never touches an interface, or the live sensor's logs."""

import glob
import json
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from zeek_bridge.errors import UserError
from zeek_bridge.logs.complaints import Complaints

# Each key replaces that of the site's suricata.yaml, whose networks and rules stay in force. Its outputs
# may name the live logs, and the user that it runs as could not reach our folder.
_OVERRIDES = """%YAML 1.1
---
logging: {default-log-level: notice, outputs: [{console: {enabled: yes, type: json}}]}
stats: {enabled: no}
unix-command: {enabled: no}
run-as: {}
datasets: {rules: {allow-write: no}}
"""
_ALERTS = [{"alert": {"metadata": True}}]
_TRAFFIC = ["flow", "dns", "quic", {"tls": {"extended": True}}, {"http": {"extended": True}}]
# These may destroy captures or wait for more. An included file cannot replace `pcap-file`, because naming
# a capture makes that key final.
_SWITCHED_OFF = ("pcap-file.delete-when-done", "pcap-file.continuous")
_DATASET_SETTING = re.compile(r"^(datasets\.(?!rules\.allow-write)[^ =]+) = (?!\(null\)$)(.+)$", re.MULTILINE)
_CAPTURE_MAGICS = ("a1b2c3d4", "d4c3b2a1", "a1b23c4d", "4d3cb2a1", "0a0d0d0a")
_READ_FILES = re.compile(r"read (\d+) files?, ")
_NO_RULES = re.compile(r"no rules? (were|was) loaded|No signatures supplied", re.IGNORECASE)


@contextmanager
def scanned(
    captures: Sequence[Path], rules: Sequence[Path], config: Path | None, *, traffic: bool = False
) -> Iterator[list[str]]:
    """EVE files with the alerts on each capture or folder of captures. Without `rules`, the site's apply.

    With `traffic`, they have the flows, look-ups, handshakes and requests too.
    """
    if not captures:
        yield []
        return
    if not (program := shutil.which("suricata")):
        raise UserError("reading captures needs Suricata 7 or later, and `suricata` is not on the PATH")
    for path in filter(None, (*captures, *rules, config)):
        if not path.exists():
            raise UserError(f"cannot read {path}: there is no such file or folder")
    for file in filter(Path.is_file, captures):  # Suricata may take a minute to give up on one.
        with file.open("rb") as opened:
            if opened.read(4).hex() not in _CAPTURE_MAGICS:
                raise UserError(
                    f"{file} is not a pcap or pcapng file; unpack it if it is compressed, or for"
                    " `teach` name the folder if it is a log"
                )
    with TemporaryDirectory(prefix="zeek-bridge-") as name:
        scratch = Path(name)
        suricata: list[str | Path] = [program, "-c", config] if config else [program]
        overrides = scratch / "overrides.yaml"
        overrides.write_text(_OVERRIDES + _chosen(rules, traffic) + _read_only_datasets(suricata), "utf-8")
        # One thread sees the packets in order, so rules with thresholds hit the same flows every time.
        command = [*suricata, "--include", overrides, "--runmode", "single", "-k", "none"]
        command += [word for key in _SWITCHED_OFF for word in ("--set", f"{key}=false")]
        command += ["--init-errors-fatal"] if rules else []
        outputs = [scratch / str(number) for number in range(len(captures))]
        for capture, output in zip(captures, outputs, strict=True):
            output.mkdir()
            _run([*command, "-l", output, "-r", capture.absolute()], capture)
        yield [str(output / "eve.json") for output in outputs]


def _chosen(rules: Sequence[Path], traffic: bool) -> str:
    """As YAML. Rules are read where they lie, since the data files that they name are relative to them."""
    log = {"enabled": True, "filename": "eve.json", "types": [*_ALERTS, *_TRAFFIC * traffic]}
    settings: dict[str, object] = {"outputs": [{"eve-log": log}]}
    if rules:
        settings["default-rule-path"] = str(rules[0].absolute().parent)
        settings["rule-files"] = [glob.escape(str(file.absolute())) for file in rules]
    return "".join(f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in settings.items())


def _read_only_datasets(suricata: list[str | Path]) -> str:
    """The site's datasets as YAML. Suricata writes a `state` file as it exits, and only reads a `load`."""
    settings = _DATASET_SETTING.findall(_call([*suricata, "--dump-config"]).stdout)
    return "".join(re.sub(r"\.state$", ".load", key) + f": {json.dumps(value)}\n" for key, value in settings)


def _call(command: list[str | Path]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", check=False
    )


def _run(command: list[str | Path], capture: Path) -> None:
    """Suricata exits with 0 even if it had no rules or could read nothing, so its messages decide."""
    done = _call(command)
    notices, errors = (list(map(_message, text.splitlines())) for text in (done.stdout, done.stderr))
    if not done.returncode and any(map(_NO_RULES.search, notices)):
        raise UserError("Suricata loaded no rules; run suricata-update, or name a file of rules with --rules")
    files_read = sum(int(found[1]) for found in map(_READ_FILES.search, notices) if found)
    if done.returncode or not files_read:
        cause = "; ".join(errors[:2]) or (f"exit code {done.returncode}" if done.returncode else "no capture")
        raise UserError(f"Suricata could not scan {capture}: {cause}")
    complaints = Complaints()
    for error in errors:
        complaints.warn("Suricata says", error)


def _message(line: str) -> str:
    """Lines are plain text until Suricata has read its settings."""
    try:
        return str(json.loads(line)["engine"]["message"])
    except ValueError:
        return line
