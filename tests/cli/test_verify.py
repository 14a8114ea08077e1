import json

import numpy as np
import pytest

from tests.faults.conftest import array_document, posix_only, write_field, write_group
from xr_backend.cli.main import main


@pytest.fixture
def run(capsys):
    def run(*words):
        return main(["verify", *map(str, words)]), *capsys.readouterr()

    return run


def test_absent_chunks_are_not_damage(tmp_path, run):
    write_field(tmp_path, holes=[np.s_[4:8, :6]])
    status, out, err = run(tmp_path)
    assert (status, err) == (0, "")
    assert "missing: t2m[4:8, 0:6] in t2m/c/0/0" in out
    assert "270.0 K" in out
    assert "OK: 0 damaged, 1 missing" in out


def test_damage(tmp_path, run):
    write_field(tmp_path)
    (tmp_path / "t2m/c/2/1").write_bytes(b"cut")
    status, out, _ = run(tmp_path)
    assert status == 1
    assert "damaged: t2m[32:46, 12:22] in t2m/c/2/1: The shard has 3 bytes" in out

    status, out, _ = run(tmp_path, "--json", "--group", "t2m")
    report = json.loads(out)
    assert (status, report["ok"], report["objects"], report["missing"]) == (1, False, 6, [])
    (finding,) = report["damaged"]
    assert (finding["key"], finding["region"]) == ("t2m/c/2/1", [[32, 46], [12, 22]])


def test_an_unknown_codec_is_not_called_damage(tmp_path, run):
    write_group(tmp_path, {"v": array_document((4,), (4,), ["bytes", "numcodecs.other"])})
    status, out, _ = run(tmp_path)
    assert status == 1
    assert "unsupported: v in v/zarr.json: The codec 'other'" in out
    assert "INCOMPLETE: 0 damaged, 1 unsupported" in out
    report = json.loads(run(tmp_path, "--json")[1])
    assert (report["ok"], report["damaged"], len(report["unsupported"])) == (False, [], 1)


def test_no_store(tmp_path, run):
    status, out, err = run(tmp_path / "nothing")
    assert (status, out) == (2, "")
    assert "nothing" in err


@posix_only
def test_a_long_list_is_cut_and_names_stay_text(tmp_path, run):
    write_group(tmp_path, {"[red]\x1b[2J": array_document((50,), (1,))})
    _, out, _ = run(tmp_path)
    assert "30 more in [red]\\x1b[2J" in out
    assert "\x1b" not in out
    assert len(json.loads(run(tmp_path, "--json")[1])["missing"]) == 50


def test_a_terminal_shows_progress(tmp_path, run, monkeypatch):
    write_field(tmp_path)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    _, out, err = run(tmp_path, "--json")
    assert json.loads(out)["ok"]
    assert "Verifying" in err
    assert "100%" in err
