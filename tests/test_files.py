import errno
import gzip
import os
import tracemalloc

import pytest

from gamblerlab import InputError, files
from gamblerlab.files import claim_file, read_json, replacing, write_bytes
from support import write


def test_a_full_disk_leaves_the_good_file_and_nothing_else(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    good = write(tmp_path / "a.json", "good")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left on device: .*a\.json'"):
        write_bytes(good, b"new")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.json", "good")]


def test_ctrl_c_leaves_no_half_written_file(tmp_path):
    def interrupted():
        with replacing(tmp_path / "a.json") as file:
            file.write(b"half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert not list(tmp_path.iterdir())


def test_an_input_is_never_an_output_even_through_a_link(tmp_path):
    source = write(tmp_path / "a.json", "labels")
    (tmp_path / "link.json").symlink_to(source)
    with pytest.raises(InputError, match="is an input"):
        claim_file(tmp_path / "link.json", overwrite=True, inputs=[source])
    with pytest.raises(InputError, match="--overwrite"):
        claim_file(source, overwrite=False)


def test_a_gzip_bomb_is_refused_before_it_fills_memory(tmp_path):
    bomb = write(tmp_path / "a.json.gz", gzip.compress(b" " * (16 << 20)) * 64)  # 1 GB from 1 MB
    tracemalloc.start()
    with pytest.raises(InputError, match=r"unpacks to more than the limit of \d+ MB"):
        read_json(bomb, list, "a list")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 << 20


def test_gzip_limits_spare_small_files_and_hold_for_any_ratio(tmp_path, monkeypatch):
    packed = write(tmp_path / "a.json.gz", gzip.compress(b"[1" + b" " * (2 << 20) + b"]"))
    assert read_json(packed, list, "a list") == [1]
    monkeypatch.setattr(files, "MAX_UNPACKED_BYTES", 1 << 20)
    with pytest.raises(InputError, match="limit of 1 MB"):
        read_json(packed, list, "a list")
