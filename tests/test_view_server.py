"""The live view's server: who gets data, what it keeps, and when it ends."""

import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np
import pytest
from harness import H5SHIM, SHIM, call, new_feed, script, started, until
from viewing import PUPPET, View, in_terminal, view_of, viewed

DATA = ["news", "state", "fields", "cells", "probe", "maps"]


def test_data_needs_the_token_and_a_local_host_and_origin(tmp_path):
    with viewed(tmp_path) as view:
        view.do("f['secret'] = [1234.5]")
        view.frame("secret")
        ask = {"field": "secret", "step": 0, "window": "0"}
        wrong = f"{int(view.token, 16) ^ 1:032x}"
        for path in (f"api/{name}" for name in DATA):
            assert view.request(path, **ask)[0] == 200
            for token in None, "", "0", wrong, view.token[:-1]:
                status, _, body = view.request(path, token=token, **ask)
                assert status == 401 and b"secret" not in body and b"1234" not in body
            for headers in (
                {"Host": f"example.invalid:{view.port}"},
                {"Host": "localhost.example.invalid"},
                {"Origin": "http://example.invalid"},
                {"Origin": "http://127.0.0.1:1"},
                {"Origin": "null"},
            ):
                assert view.request(path, headers, **ask)[0] == 403
        # A tunnel may arrive under another port.
        assert view.request("api/state", {"Host": "localhost:9", "Origin": "http://localhost:9"})[0] == 200
        status, headers, body = view.request("", token=None)
        assert status == 200 and view.token.encode() not in body
        assert "default-src 'self'" in headers["Content-Security-Policy"]


def test_it_listens_on_one_loopback_port_and_prints_the_tunnel(tmp_path):
    with viewed(tmp_path, env={"USER": "me", "SLURM_SUBMIT_HOST": "login"}) as view:
        tunnel = f"ssh -N -L {view.port}:127.0.0.1:{view.port} -J me@login me@{socket.gethostname()}\n"
        assert view.process.stderr.readline().endswith(tunnel)
        listening = [line for line in call("ss", "-Hltnp").stdout.splitlines() if f"pid={view.process.pid}," in line]
        assert [line.split()[3] for line in listening] == [f"127.0.0.1:{view.port}"]
        taken = call(H5SHIM, "run", "--view", "--port", view.port, "--", "touch", "ran", cwd=tmp_path, status=None)
        assert taken.returncode != 0 and "leave out --port" in taken.stderr and not (tmp_path / "ran").exists()
    with viewed(tmp_path, "--port", view.port) as again:
        assert again.port == view.port and again.token != view.token


def test_windows_of_every_type_equal_the_file(tmp_path):
    rng = np.random.default_rng(4)
    types = ["i1", "u2", "i4", "u8", "f2", "f4", ">f8", "c8"]
    with viewed(tmp_path) as view:
        view.do(f"for t in {types}: f[t] = (np.random.default_rng(0).random((9, 14, 11)) * 120).astype(t)")
        view.do("f.close()")
        with h5py.File(tmp_path / "out.h5") as file:
            for name in types:
                view.frame(name)
                for _ in range(10):
                    starts = rng.integers(0, (9, 14, 11))
                    ends, mosts = rng.integers(starts + 1, (10, 15, 12)), rng.integers(1, 15, 3)
                    window = ",".join(f"{a}:{b}:{most}" for a, b, most in zip(starts, ends, mosts, strict=True))
                    values, indices = view.cells(field=name, step=0, window=window)
                    assert (values.shape <= mosts).all()
                    np.testing.assert_allclose(values, np.abs(file[name][...])[np.ix_(*indices)], rtol=1e-6)
                stored = view.get("probe", field=name, step=0, window="3,4,5", part="real")["value"]
                assert file[name].dtype.type(stored) == file[name][3, 4, 5]
        for window in "", "0,0", "9,0,0", "0:99:1,0,0", "3:2:1,0,0", "0:9:0,0,0", "-1,0,0", f"{2**64 - 1},0,0":
            assert view.request("api/cells", field="f4", step=0, window=window)[0] == 400
        assert view.request("api/cells", field="f4", step=1, window="0,0,0")[0] == 410


def test_metadata_that_comes_late_is_applied(tmp_path):
    with viewed(tmp_path) as view:
        view.do("f['u'] = np.array([-999, 2, 4], 'i2')")
        view.do("f['u'].attrs.update({'_FillValue': np.int16(-999), 'scale_factor': 0.5, 'time': 7.5})")
        until(lambda: view.frame("u")["time"] == 7.5)
        assert [view.get("probe", field="u", step=0, window=at)["value"] for at in (0, 2)] == ["masked", "2.0"]
        assert [(point["min"], point["max"]) for point in view.get("fields")["chosen"]["points"]] == [(1, 2)]


def test_the_history_is_bounded_and_keeps_the_paused_step(tmp_path):
    with viewed(tmp_path, "--history", "1MiB") as view:
        view.do("d = f.create_dataset('u', data=np.zeros((64, 64)))")
        view.frame("u")
        view.get("state", field="u", step=0, page=1)
        for step in range(1, 60):
            view.do(f"d[...] = np.full((64, 64), {step}.0)")
            view.frame("u", step)
        state = view.get("state", field="u")
        assert state["history"][0] <= state["history"][1] == 2**20
        assert state["field"]["kept"] == [[0, 0], [31, 59]]
        assert [point["max"] for point in view.get("fields")["chosen"]["points"]] == list(range(60))


def test_a_large_frame_is_whole_while_it_is_the_latest_and_thinned_after(tmp_path):
    values = np.arange(100**3, dtype="f4").reshape(100, 100, 100)
    with viewed(tmp_path, "--history", "1MiB") as view:
        view.do("a = np.arange(100**3, dtype='f4').reshape(100, 100, 100); d = f.create_dataset('u', data=a)")
        assert view.frame("u")["labels"] == []
        view.do("d[...] = -a")
        assert view.frame("u", 1)["labels"] == []
        assert view.get("state", field="u", step=0)["field"]["frame"]["labels"] == ["downsampled"]
        for step, sign, length in (0, 1, 25), (1, -1, 100):
            cut, indices = view.cells(field="u", step=step, window="0:100:100,37,0:100:100")
            assert cut.shape == (length, 1, length)
            np.testing.assert_array_equal(cut, sign * values[np.ix_(*indices)])


def test_a_hundred_thousand_fields_give_a_short_list(tmp_path):
    with viewed(tmp_path) as view:
        # In batches, so that the view has no need to skip any.
        for end in range(10_000, 100_001, 10_000):
            view.do(f"""
space, one = h5py.h5s.create_simple((1,)), np.ones(1)
for n in range({end - 10_000}, {end}):
    h5py.h5d.create(f.id, b'grid%d' % n, h5py.h5t.NATIVE_DOUBLE, space).write(space, space, one)
""")
            view.frame(f"grid{end - 1}")
        listing = view.get("fields")
        assert (listing["matches"], len(listing["rows"])) == (100_000, 200)
        assert [row["name"] for row in view.get("fields", filter="D54321")["rows"]] == ["grid54321"]


def test_stuck_clients_hold_up_neither_the_job_nor_other_pages(tmp_path):
    with viewed(tmp_path, "--memory", "64MiB") as view, ExitStack() as stack:
        view.do("a = np.ones((2000, 2000), 'f4'); d = f.create_dataset('u', data=a)")
        view.frame("u")
        ask = f"GET /api/cells?token={view.token}&field=u&step=0&window=0:2000:2000,0:2000:2000 HTTP/1.1\r\n"
        for count in range(204):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", view.port)))
            client.sendall((ask + ("Host: localhost\r\n\r\n" if count >= 200 else "")).encode())
        view.do("for n in range(40): d[...] = a")
        # The last frame of a burst may be skipped, but not one that comes alone.
        until(lambda: view.do("d[...] = a") or view.get("state")["field"]["step"] > 40)
        assert len(list(Path(f"/proc/{view.process.pid}/fd").iterdir())) < 128
        view.process.stdin.close()
        assert view.process.wait(30) == 0


def test_attach_serves_a_running_job(tmp_path):
    feed = new_feed()
    with (
        started(*PUPPET, cwd=tmp_path, env={"LD_PRELOAD": SHIM, "H5SHIM_FEED": feed}) as job,
        started(H5SHIM, "attach", "--feed", feed, "--view") as hub,
    ):
        view = view_of(hub)
        view.process = job
        view.do("d = f.create_dataset('u', (4,), 'f8')")
        until(lambda: view.do("d[...] = np.arange(4.0)") or view.get("state")["field"])
        assert view.frame("u")["max"] == 3


def test_in_a_terminal_run_serves_until_ctrl_c(tmp_path):
    job = script("h5py.File('out.h5', 'w')['u'] = [1, 2]; raise SystemExit(3)")
    with in_terminal(tmp_path, job) as (view, press):
        until(lambda: view.get("state")["finished"])
        with pytest.raises(subprocess.TimeoutExpired):
            view.process.wait(1)
        assert view.frame("u")["max"] == 2
        press(b"\x03")
        assert view.process.wait(30) == 3


def test_in_a_batch_job_run_exits_with_the_job(tmp_path):
    done = call(H5SHIM, "run", "--view", "--", *script("raise SystemExit(3)"), cwd=tmp_path, status=3, timeout=30)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", View(done.stderr).port))
