import gzip
import tracemalloc

import pytest

from qtest.triage import files
from qtest.triage.errors import InputError
from qtest.triage.logs import explain, reading
from qtest.triage.logs.lines import MAX_TEXT

ERROR = "src/a.c:3:5: error: 'n' undeclared"
LOG = f"compiling\n{ERROR}\nmake: *** [a.o] Error 1\n"


def each_line(form):
    return "".join(form.format(line) + "\n" for line in LOG.splitlines()).encode()


@pytest.mark.parametrize(
    "content",
    [
        each_line("2027-01-02T03:04:05.1234567Z {}"),
        each_line("2027-01-02T03:04:05.123456Z 01O {}"),
        each_line("[2027-01-02T03:04:05.123Z] {}"),
        each_line("build\tRun make\t2027-01-02T03:04:05.1234567Z {}"),
        each_line("Jan  2 03:04:05 {}"),
        each_line("03:04:05 #12 0.514 {}"),
        each_line("worker-1  | {}"),
        each_line("\x1b[1;31m{}\x1b[0m\x1b[K"),
        each_line("^[[31m{}^[[0m"),
        each_line("\x1b[8mha:////4Ab+c=\x1b[0m{}"),
        each_line("\x1b]8;;file:///a\x07{}\x1b]8;;\x07"),
        each_line("{}\r"),
        each_line("{}  \r\r"),
        each_line("10%\r55%\r{}"),
        each_line("{}\x00\x07"),
        LOG.rstrip().encode(),
        LOG.encode("utf-8-sig"),
        LOG.encode("utf-16"),
        gzip.compress(LOG.encode()),
        gzip.compress(LOG.encode("utf-16")),
        each_line("[default0]:[rank0]: {}"),
    ],
)
def test_the_form_of_a_log_changes_nothing(read, content):
    assert read(content) == read(LOG)
    assert (read(LOG).best.line, read(LOG).best.text) == (2, ERROR)


def test_only_line_feeds_count(read):
    assert read(b"a\rb\x0bc\x0c\xe2\x80\xa8\xff\xfe\n" + ERROR.encode() + b"\r100%\n").best.line == 2


@pytest.mark.parametrize("chunk", [64, 100, 257])
def test_lines_keep_their_numbers_and_neighbours_across_chunks(read, monkeypatch, chunk):
    monkeypatch.setattr(reading, "CHUNK_BYTES", chunk)
    for before in range(40):
        best = read("ok\n" * before + "x" * 700 + "\n" + "ok\r\n" * before + LOG).best
        assert best.line == 2 * before + 3
        at = best.line - best.context_start
        assert best.context[at - 1 :] == tuple(LOG.splitlines())


def test_a_long_line_keeps_both_ends(read):
    text = read("error: start " + "x" * 10_000 + " the reason\n").best.text
    assert text.startswith("error: start")
    assert text.endswith("the reason")
    assert len(text) <= MAX_TEXT


def test_an_empty_log_explains_nothing(read):
    assert read(b"").best is None


def test_memory_does_not_grow_with_the_log(tmp_path):
    path = tmp_path / "large.log"
    path.write_bytes(b"x" * 15_000_000 + b"\n" + (b"y" * 99 + b"\n") * 150_000 + LOG.encode())
    tracemalloc.start()
    line = explain(path).best.line
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert line == 150_003
    assert peak < 10_000_000


@pytest.mark.parametrize("damage", [lambda data: data[:-12], lambda data: data[:12] + b"\xff" * 30])
def test_a_damaged_gzip_file_is_named(read, damage):
    with pytest.raises(InputError, match=r"job\.log: not a readable gzip file"):
        read(damage(gzip.compress(LOG.encode())))


def test_a_log_past_the_limit_is_refused_at_its_first_block(tmp_path):
    path = tmp_path / "sparse.log"
    with path.open("wb") as file:
        file.truncate(reading.MAX_BYTES + 1)
    with pytest.raises(InputError, match="more than the limit of 4,294,967,296 bytes"):
        explain(path)


def test_gzip_padding_is_refused(read, monkeypatch):
    monkeypatch.setattr(files, "FREE_GZIP_BYTES", 1000)
    with pytest.raises(InputError, match="more than the limit"):
        read(gzip.compress(bytes(2_000_000)))
