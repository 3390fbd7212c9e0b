import os

import pytest

from mxstore.system.cgroup import memory_group, usable_cores


@pytest.fixture
def make_root(tmp_path):
    def make(membership, files):
        files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
        for name, text in {"proc/self/cgroup": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return str(tmp_path)

    return make


def test_a_system_without_control_groups_sets_no_limits(tmp_path):
    assert memory_group(str(tmp_path)) is None
    assert usable_cores(str(tmp_path)) == len(os.sched_getaffinity(0))


def test_version_2_gives_the_limit_and_where_to_read_the_usage(make_root):
    root = make_root("0::/job", {"job/memory.max": 4096})
    folder = f"{root}/sys/fs/cgroup/job"
    expected = (4096, f"{folder}/memory.current", f"{folder}/memory.stat", "inactive_file")
    assert memory_group(root) == expected


def test_version_1_is_found_among_the_other_controllers(make_root):
    membership = "5:cpu,cpuacct:/other\n4:memory:/job\n1:name=systemd:/other\n0::/"
    root = make_root(
        membership,
        {"memory/job/memory.limit_in_bytes": 4096, "memory/other/memory.limit_in_bytes": 1},
    )
    group = memory_group(root)
    assert group.limit == 4096
    assert group.usage_path == f"{root}/sys/fs/cgroup/memory/job/memory.usage_in_bytes"
    assert group.reclaimable_key == "total_inactive_file"


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job", {"job/memory.max": "max"}),
        ("0::/job", {"job/memory.max": ""}),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}),
    ],
)
def test_each_spelling_of_no_limit_is_understood(make_root, membership, files):
    assert memory_group(make_root(membership, files)) is None


def test_the_tightest_ancestor_decides(make_root):
    files = {"a/b/c/memory.max": 900, "a/b/memory.max": "max", "a/memory.max": 500}
    group = memory_group(make_root("0::/a/b/c", files))
    assert group.limit == 500
    assert group.usage_path.endswith("/a/memory.current")


def test_a_container_finds_its_group_mounted_at_the_top(make_root):
    assert memory_group(make_root("0::/pods/pod:1/box", {"memory.max": 700})).limit == 700


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "1000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 8),
        ("0::/a", {"a/cpu.max": "400000 100000", "cpu.max": "200000 100000"}, 2),
        ("2:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": 200, "cpu/cpu.cfs_period_us": 100}, 2),
        ("2:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100}, 8),
    ],
)
def test_a_quota_caps_the_cores_rounding_up(make_root, monkeypatch, membership, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)))
    assert usable_cores(make_root(membership, files)) == cores
