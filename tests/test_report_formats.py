"""The report's formats, each read by the tool that it is meant for."""

import os
import pty
import re
import socket
from collections import Counter, defaultdict

import h5py
import pytest
from harness import H5SHIM, call, script, started
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TracePacket, TrackEvent
from recordings import named_calls, ranks, record, report, rewrite, serial
from viewing import chromium

NAME = '<img src=x onerror="document.title=1">\x1b[31m\n'


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    source = f"""
with h5py.File("<b>.h5", "w") as f:
    d = f.create_dataset({NAME!r}, (1200, 4), "f8")
    for n in range(1200):
        d[n] = np.ones(4)
    d[...]
"""
    return record(tmp_path_factory.mktemp("odd"), script(source))


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    """Two ranks on this machine, and twice the same process with a second thread on others."""
    folder = tmp_path_factory.mktemp("machines")
    tour = record(folder, serial("tour"), name="tour.mcap")
    return [record(folder, ranks("collective")), *(rewrite(tour, folder / f"{n}.mcap", host=n) for n in ["b", ".."])]


def test_the_text_has_every_table_and_no_control_characters(odd):
    text = call(H5SHIM, "report", odd).stdout
    assert re.findall(r"^(Findings|Sizes|Files|Datasets|Processes|Functions)", text, re.MULTILINE) == [
        *("Findings", "Sizes", "Files", "Datasets", "Processes", "Functions")
    ]
    assert "1. Many tiny writes" in text and "wrote 37.5 KiB in 1,200 writes" in text
    assert re.search(r"HDF5 took [<\d.]+% of the run", text) and re.search(r"≤ 256 B +1,200 +■", text)
    assert "\x1b" not in text and r"[31m\n" in text


def test_outputs_are_kept_and_binary_stays_off_a_terminal(odd, tmp_path):
    for _ in range(2):
        call(H5SHIM, "report", odd, "-o", "r.json", cwd=tmp_path)
    assert (tmp_path / "r.json").read_bytes() == (tmp_path / "r.1.json").read_bytes()
    assert "the recording itself" in call(H5SHIM, "report", odd, "-o", odd, "--force", status=2).stderr
    assert "No space left" in call(H5SHIM, "report", odd, "-o", "/dev/full", status=2).stderr
    screen, terminal = pty.openpty()
    with started(H5SHIM, "report", odd, "--format", "hdf5", stdout=terminal) as refused:
        assert refused.wait() == 2 and "--output" in refused.stderr.read()
    os.close(screen), os.close(terminal)


def slices(trace):
    """Follows Perfetto's rules for interned names and nested slices. Gives each track's slices."""
    names, stacks, done = defaultdict(dict), defaultdict(list), defaultdict(list)
    assert trace.packet[0].sequence_flags == TracePacket.SEQ_INCREMENTAL_STATE_CLEARED
    for packet in trace.packet:
        for field, entries in packet.interned_data.ListFields():
            names[field.name] |= {one.iid: one.name if hasattr(one, "name") else one.str.decode() for one in entries}
        event = packet.track_event
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            assert packet.sequence_flags == TracePacket.SEQ_NEEDS_INCREMENTAL_STATE
            texts, one = names["debug_annotation_string_values"], {"name": names["event_names"][event.name_iid]}
            for note in event.debug_annotations:
                value = note.int_value if note.HasField("int_value") else texts[note.string_value_iid]
                one[names["debug_annotation_names"][note.name_iid]] = value
            stacks[event.track_uuid].append(one | {"start": packet.timestamp})
        elif event.type == TrackEvent.TYPE_SLICE_END:
            done[event.track_uuid].append(stacks[event.track_uuid].pop() | {"end": packet.timestamp})
    assert not any(stacks.values())
    return done


def test_perfetto_has_a_track_for_each_rank_and_thread(machines, tmp_path):
    call(H5SHIM, "report", *machines, "--format", "perfetto", "-o", tmp_path / "trace")
    trace = Trace.FromString((tmp_path / "trace").read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size and {packet.trusted_packet_sequence_id for packet in trace.packet} == {1}
    tracks = [packet.track_descriptor for packet in trace.packet if packet.HasField("track_descriptor")]
    processes = {one.process.pid: one.process.process_name for one in tracks if one.HasField("process")}
    threads = {one.uuid: one.thread for one in tracks if one.HasField("thread")}
    owners = Counter(re.sub(r".* \(\d+\)", "tour", processes[thread.pid]) for thread in threads.values())
    host = socket.gethostname()
    assert owners == {f"rank 0 on {host}": 1, f"rank 1 on {host}": 1, "tour on b": 2, "tour on ..": 2}
    found = slices(trace)
    assert found.keys() == threads.keys() and len({thread.tid for thread in threads.values()}) == 6

    calls = [one for path in machines for one in named_calls(path)]
    shown = [one for track in found.values() for one in track]
    assert Counter(
        (one["name"], one.get("file"), one.get("path"), one.get("bytes", 0), one["result"]) for one in shown
    ) == Counter((one.name, one.file, one.path, one.bytes, one.result) for one in calls)
    assert min(one["start"] for one in shown) == min(one.start for one in calls)
    assert sum(one["end"] - one["start"] for one in shown) == pytest.approx(
        sum(one.duration for one in calls), rel=0.05
    )
    assert {(one["selection"], one["flags"]) for one in shown if "flags" in one} == {("box", "collective")}


def test_the_profile_has_a_group_for_each_machine_and_task(machines, tmp_path):
    path, found = tmp_path / "profile.h5", report(*machines)
    call(H5SHIM, "report", *machines, "-o", path)
    with h5py.File(path) as file:
        assert (file.attrs["Number of Nodes"], file.attrs["Number of Tasks"]) == (3, 4)
        assert file.attrs["Command"].endswith(" collective") and file.attrs["Calls"] == found["total"]["calls"]
        nodes = {node.attrs["Node Name"]: node for node in file["Nodes"].values()}
        for row in found["ranks"]:
            task = nodes[row["host"]]["Tasks"][f"pid-{row['pid']}" if row["rank"] is None else str(row["rank"])]
            assert (task.attrs["Process Id"], task.attrs.get("Task Id")) == (row["pid"], row["rank"])
            series = task["Time Series"][()]
            assert series["Calls"].sum() == task.attrs["Calls"] == row["calls"]
            sums = [series["WriteMB"].sum() * 2**20, series["ReadMB"].sum() * 2**20, series["HDF5Time"].sum()]
            assert sums == pytest.approx([row["write"]["bytes"], row["read"]["bytes"], row["seconds"]])
            assert series["ElapsedTime"][1] == file.attrs["Interval"] and series["EpochTime"][0] == found["started"]
            assert series["ElapsedTime"][-1] < found["seconds"] <= series["ElapsedTime"][-1] + file.attrs["Interval"]
    dump = call("h5dump", path)
    assert dump.stdout.count('DATASET "Time Series"') == 4 and 'H5T_IEEE_F64LE "WriteMB"' in dump.stdout
    assert '"b"' in dump.stdout and not dump.stderr


def test_the_page_stands_alone_and_shows_names_as_text(odd, tmp_path):
    path, requests = tmp_path / "report.html", []
    call(H5SHIM, "report", odd, "-o", path)
    with chromium() as browser, browser.new_page() as page:
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert requests == [path.as_uri()] and page.locator("img, script, td b").count() == 0
        assert page.locator("h3").all_inner_texts() == ["Many tiny writes"]
        assert page.locator("td.name").all_inner_texts()[:2] == [
            "<b>.h5",
            r'/<img src=x onerror="document.title=1">\u{1b}[31m\n',
        ]
        for marks in ["rect.write", "rect.read", ".lane rect", ".class i.write", ".spark rect"]:
            assert page.locator(marks).first.bounding_box()["height"] > 0
        for width in (1280, 420):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
