"""Alerts fire on the value that breaks a rule, and only --stop-on-alert ever ends a job."""

import signal

import pytest
from harness import H5SHIM, call, script, started

OPEN = "f = h5py.File('a.h5', 'w'); a = np.ones((3, 4, 5)); import time\n"
AXIS = OPEN + "d = f.create_dataset('ez', (9, 3, 4, 5), 'f4', maxshape=(None, 3, 4, 5), fillvalue=FILL)\n"


def alerts(folder, source, *options, fill=0, **settings):
    done = call(H5SHIM, "run", *options, "--", *script(source.replace("FILL", str(fill))), cwd=folder, **settings)
    return [
        line.removeprefix("h5shim: alert ") for line in done.stderr.splitlines() if line.startswith("h5shim: alert")
    ]


@pytest.mark.parametrize("bad, shown", [("np.nan", "NaN"), ("-np.inf", "-inf"), ("1e39", "inf")])
def test_nan_names_field_step_and_cell(tmp_path, bad, shown):
    source = AXIS + f"d[0] = a; a[1, 2, 3] = a[2, 0, 0] = {bad}; d[1] = a"
    assert alerts(tmp_path, source, "--alert", "nan") == [f"nan: field ez, step 1: {shown} at index [1, 2, 3]"]


@pytest.mark.parametrize("dtype", ["i2", "f4", "c16"])
def test_the_first_bad_cell_is_found_far_into_a_frame(tmp_path, dtype):
    source = OPEN + f"a = np.ones(99_999, '{dtype}'); a[[5000, 70_001, 70_002, 90_000]] = 4, -9, 20, 30; f['u'] = a"
    (alert,) = alerts(tmp_path, source, "--alert", "abs>5")
    assert alert.endswith("9e0 at index [70001]")


def test_partial_frames_revisions_and_overwritten_values_are_checked(tmp_path):
    source = AXIS + "d[0] = a; d[0, 2, 1, 0] = np.nan; d[1, 0, 0, 4] = np.nan; d[1] = a; d[2, 1, 1, 1] = np.nan"
    expected = [(0, [2, 1, 0]), (1, [0, 0, 4]), (2, [1, 1, 1])]
    assert alerts(tmp_path, source, "--alert", "nan") == [
        f"nan: field ez, step {n}: NaN at index {i}" for n, i in expected
    ]


def test_a_frame_larger_than_memory_is_checked_whole(tmp_path):
    source = OPEN + "a = np.ones((100, 100, 100)); a[77, 31, 59] = np.nan; f['u'] = a"
    assert alerts(tmp_path, source, "--alert", "nan", "--memory", "1M") == [
        "nan: field u, step 0: NaN at index [77, 31, 59]"
    ]


@pytest.mark.parametrize("fill, attribute", [("np.nan", ""), (0, "d.attrs['_FillValue'] = np.float32('nan')\n")])
def test_where_nan_is_the_fill_value_only_more_of_them_count(tmp_path, fill, attribute):
    source = AXIS + attribute + "a[0] = np.nan; d[0] = a; d[1] = a; a[2, 2, 2] = np.nan; d[2] = a"
    (alert,) = alerts(tmp_path, source, "--alert", "nan", fill=fill)
    assert alert == "nan: field ez, step 2: 21 NaN, against 20 in the first frame, NaN at index [2, 2, 2]"


def test_limits_choose_fields_and_honour_the_fill_value(tmp_path):
    source = (
        AXIS
        + "d.attrs['_FillValue'] = np.float32(1e30); a[0] = 1e30; d[0] = a; a[1, 0, 2] = 2e6; d[1] = a; f['hx'] = -a"
    )
    found = alerts(tmp_path, source, "--alert", "ez:max>1e6", "--alert", " h* : min < -1e31 ", "--alert", "hx:mean<0")
    assert found[0] == "ez:max>1e6: field ez, step 1: 2e6 at index [1, 0, 2]"
    assert [alert.split(": ")[0] for alert in found] == ["ez:max>1e6", "hx:mean<0"]


def test_growth_is_not_from_zero_or_between_shapes(tmp_path):
    source = OPEN + "for n, x in enumerate([0 * a, a, -1e5 * a, 1e12 * a, 1e30 * a[1:]]): f[f'{n}/u'] = x"
    (alert,) = alerts(tmp_path, source, "--alert", "growth>1e6")
    assert alert.startswith("growth>1e6: field u, step 3: the largest magnitude grew from 1.000e5 to 1.000e12")


def test_silence(tmp_path):
    with started(
        H5SHIM,
        "run",
        "--alert",
        "silent>1s",
        "--",
        *script(AXIS.replace("FILL", "0") + "d[0] = a; input()"),
        cwd=tmp_path,
    ) as run:
        while "since the start" in (line := run.stderr.readline()):
            pass
        assert line == "h5shim: alert silent>1s: nothing written for 1s since field ez, step 0\n"
        run.communicate("\n")
        assert run.returncode == 0


def test_the_command_gets_names_only_through_its_environment(tmp_path):
    name = "x'; touch pwned; $(touch pwned) `touch pwned`"
    source = OPEN + f"a[0, 1, 2] = np.nan; f[{name!r}] = a"
    command = (
        'printf "%s\\n" "$H5SHIM_ALERT_FIELD" "$H5SHIM_ALERT_STEP" "$H5SHIM_ALERT_INDEX" "$H5SHIM_ALERT_RULE" > told'
    )
    assert len(alerts(tmp_path, source, "--alert", "nan", "--on-alert", command)) == 1
    assert (tmp_path / "told").read_text().splitlines() == [name, "0", "0,1,2", "nan"]
    assert not (tmp_path / "pwned").exists()


@pytest.mark.parametrize("shell", [[], ["sh", "-c", '"$@"; true', "-"]])
def test_stop_on_alert(tmp_path, shell):
    job = script(OPEN + "f['u'] = a * np.nan; time.sleep(100)")
    call(
        H5SHIM,
        "run",
        "--alert",
        "nan",
        "--stop-on-alert",
        "--",
        *shell,
        *job,
        cwd=tmp_path,
        status=-signal.SIGTERM,
        timeout=60,
    )


@pytest.mark.parametrize("rule", ["max", "max>big", "loud>1", "silent>soon", "growth<2", "nan>1"])
def test_a_bad_rule_is_refused_before_the_job_starts(tmp_path, rule):
    assert rule in call(H5SHIM, "run", "--alert", rule, "--", "touch", "ran", cwd=tmp_path, status=2).stderr
    assert not (tmp_path / "ran").exists()
