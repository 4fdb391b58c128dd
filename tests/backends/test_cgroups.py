import math

import pytest

from sot.backends.cgroups import cpu_quota

V2 = "30 23 0:26 {} {} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = "31 23 0:27 {} {} rw,nosuid - cgroup cgroup rw,{}"
TOP = "/sys/fs/cgroup"


def quota_of(system, groups, mounts, quotas):
    """A quota is the text of `cpu.max`, or a number for version 1."""
    files = {"/proc/self/cgroup": "\n".join(groups), "/proc/self/mountinfo": "\n".join(mounts)} if groups else {}
    for folder, quota in quotas.items():
        if isinstance(quota, str):
            files[f"{folder}/cpu.max"] = quota
        else:
            files |= {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 50_000}
    for name, text in files.items():
        (path := system / name[1:]).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    return cpu_quota(system)


@pytest.mark.parametrize(
    ("own", "above", "expected"),
    [("max", "max", math.inf), ("150000", "max", 1.5), ("max", "200000", 2), ("400000", "300000", 3)],
)
def test_version_2_takes_the_least_quota_on_the_way_up(own, above, expected, tmp_path):
    quotas = {f"{TOP}/pod/job": f"{own} 100000", f"{TOP}/pod": f"{above} 100000", f"{TOP}/other": "1000 100000"}
    assert quota_of(tmp_path, ["0::/pod/job"], [V2.format("/", TOP)], quotas) == expected


@pytest.mark.parametrize(("own", "above", "expected"), [(-1, -1, math.inf), (75_000, -1, 1.5), (-1, 100_000, 2)])
def test_version_1_beside_other_controllers(own, above, expected, tmp_path):
    groups = ["5:cpuset:/tight", "4:cpuacct,cpu:/pod/job", "1:name=systemd:/tight", "0::/tight"]
    mounts = [V1.format("/", f"{TOP}/{names}", names) for names in ("cpuset", "cpu,cpuacct")]
    cpu = f"{TOP}/cpu,cpuacct"
    quotas = {f"{cpu}/pod/job": own, f"{cpu}/pod": above, f"{cpu}/tight": 1000, f"{TOP}/cpuset/pod": 1000}
    assert quota_of(tmp_path, groups, [*mounts, V2.format("/", f"{TOP}/unified")], quotas) == expected


@pytest.mark.parametrize(("group", "expected"), [("/docker/a", 4), ("/docker/a/job", 1), ("/job", 4), ("/../job", 4)])
def test_a_mount_that_shows_part_of_the_hierarchy(group, expected, tmp_path):
    mounts = [V1.format("/docker/a", r"/mnt/my\040cpu", "cpu")]
    quotas = {"/mnt/my cpu": 200_000, "/mnt/my cpu/job": 50_000}
    assert quota_of(tmp_path, [f"3:cpu:{group}"], mounts, quotas) == expected


@pytest.mark.parametrize(
    ("quotas", "expected"),
    [({}, math.inf), ({TOP: "250000 100000"}, 2.5), ({f"{TOP}/cpu": 150_000}, 3), ({TOP: "garbage"}, math.inf)],
)
def test_without_proc(quotas, expected, tmp_path):
    assert quota_of(tmp_path, [], [], quotas) == expected
