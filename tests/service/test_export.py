from pathlib import Path

import polars as pl

from zeek_bridge.store.folder import StateFolder
from zeek_bridge.triage.casefile import Casefile


def test_only_confirmed_incidents_are_exported_and_undoing_withdraws_them(tmp_path, state, chunks, command):
    attacks = pl.concat(chunk.flows.filter(chunk.truth["label"] == "attack") for chunk in chunks)
    outsiders = set(attacks.filter(local_orig=False)["orig_h"])
    with StateFolder(state) as folder:
        rows = folder.db.execute("SELECT id, orig_h FROM incidents").fetchall()
    id, host = next(row for row in rows if row["orig_h"] in outsiders)

    def exported(*options):
        report = command("export", "--to", tmp_path / "feeds", *options)
        files = [Path(report[name]) for name in ("rules_file", "intel_file")]
        assert all(file.stat().st_mode & 0o004 for file in files)
        return [file.read_text().splitlines()[1:] for file in files]

    assert exported() == [[], []]
    command("label", "attack", id, "--reason", '"; sid:1;)')
    [rule], [intel] = exported()
    assert rule.startswith(f"alert ip {host} any -> any any (") and id in rule and "sid:1;" not in rule
    assert intel.startswith(f"{host}\tIntel::ADDR\t")
    assert exported("--since", "2100-01-01") == [[], []]
    command("label", "--undo", id)
    assert exported() == [[], []]


def test_a_popular_destination_is_in_ordinary_use(state, chunks):
    flows = chunks[0].flows.filter(chunks[0].truth["label"] == "normal")
    popular = flows.filter(local_resp=False)["resp_h"].mode().min()
    with StateFolder(state) as folder:
        assert Casefile(folder).in_ordinary_use([popular, "203.0.113.254"], []) == {popular}
