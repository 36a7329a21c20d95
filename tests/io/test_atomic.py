"""No partial file under an output's name, whatever stops the writer."""

import subprocess
import sys

import pytest

from mrfcli import io

posix = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals and limits")


def python(script, *arguments):
    command = [sys.executable, "-c", f"import sys, pathlib; from mrfcli import io\n{script}", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.fixture
def old(tmp_path):
    (path := tmp_path / "out.tif").write_bytes(b"old")
    return path


def test_an_interrupt_leaves_the_old_file_and_no_draft(old):
    def interrupted():
        with io.atomic_write(old) as file:
            file.write(b"new")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [path.read_bytes() for path in old.parent.iterdir()] == [b"old"]


@posix
def test_a_kill_leaves_the_old_file_and_nothing_that_looks_like_an_image(old):
    script = (
        "import os\nwith io.atomic_write(pathlib.Path(sys.argv[1])) as file:\n"
        "    file.write(b'new'); file.flush(); os.kill(os.getpid(), 9)"
    )
    assert python(script, old).returncode == -9
    assert [path.read_bytes() for path in old.parent.iterdir() if io.is_image_name(path)] == [b"old"]


@posix
def test_a_full_disk_is_one_line_and_loses_nothing(old):
    # A limit on file size fails a write part-way, as a full disk does.
    script = """
import resource, numpy
from io import BytesIO
pixels = numpy.random.default_rng(0).integers(0, 256, (201, 203), 'u1')
for suffix in ('.tif', '.png', '.npy', '.nii', '.nii.gz', '.bmp', '.jpg', '.gif', '.pgm', '.webp'):
    values = pixels.astype('f4') if suffix == '.tif' else pixels
    io.write_image(whole := BytesIO(), values, suffix=suffix)
    for room in (4096, whole.tell() - 1):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, -1))
        try:
            io.write_image(pathlib.Path(sys.argv[1]).with_suffix(suffix), values)
        except ValueError as error:
            print(error)
"""
    lines = python(script, old).stdout.splitlines()
    assert ["cannot be written" in line for line in lines] == [True] * 20, lines
    assert [path.read_bytes() for path in old.parent.iterdir()] == [b"old"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs an address-space limit")
def test_a_huge_header_is_refused_under_a_memory_cap(tmp_path):
    (path := tmp_path / "huge.pgm").write_bytes(b"P5 50000 50000 255\n")
    script = (
        "import resource; resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31)); io.read_image(sys.argv[1])"
    )
    assert "takes 4.7 GiB to read, and there are 2.0 GiB" in python(script, path).stderr


@posix
def test_a_replaced_output_keeps_its_link_and_permissions(old):
    old.chmod(0o600)
    (link := old.with_name("x" * 251 + ".txt")).symlink_to(old)
    io.write_text(link, "new")
    assert (link.is_symlink(), old.read_text(), old.stat().st_mode & 0o777) == (True, "new", 0o600)
